# Adds the new events of Okta's System Log to a file. Run it from cron, or add --poll 1m.
#
#   enrich --config okta-log.yaml --arg org https://example.okta.com
#
# Tried against: a stand-in, written from the service's docs.

args:
  org: null
null_input: true
# In ascending order and with no `until`, every page has a next link, even an empty one.
# The first run gets the last seven days. For more, add a fixed `since=`: one that changed would start afresh.
url: ${$org}/api/v1/logs?sortOrder=ASCENDING&limit=1000
headers:
  Authorization: SSWS ${SECRETS_ENV:OKTA_TOKEN}
next: "@link"
split: .
# Events may come out of order by `published`, so the job keeps the link and not a time.
since: "@cursor"
cache: okta.db
output: okta.jsonl
resume: true
