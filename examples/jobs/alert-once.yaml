# Follows a log, and sends one alert a day for each address whose login has failed.
# At each start, tail reads the rotated log and the present one from their first lines. So no line is missed while the
# job is down, and `once` keeps the alerts from being repeated. Do not add --resume, which refuses a log that has been rotated.
#
#   tail -q -n +1 -F auth.log.1 auth.log | enrich --config alert-once.yaml > /dev/null
#
# Tried against: a stand-in. The service is made up.

match: '^(?<day>\d{4}-\d\d-\d\d).* Failed password for .* from (?<ip>\S+) port'
cache: alerts.db
steps:
  - url: ${SECRETS_ENV:WEBHOOK_URL}
    when: .ip != null
    json: {text: "A login from ${.ip} failed on ${.day}"}
    # The day comes from the line, so an old line that is read again is known as old.
    once: "[.ip, .day]"
    # This must be longer than a line stays in the two files.
    once_for: 30d
