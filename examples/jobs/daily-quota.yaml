# Works through a long file at 500 requests a day. Have cron run it once a day. Each run sends what
# is left of the day's quota, says when to come back, and exits 3. The run that finishes exits 0.
#
#   enrich --config daily-quota.yaml addresses.jsonl
#
# Tried against: a stand-in. The service is made up.

url: https://api.example.com/reputation/${.ip}
set_key: reputation
rate: 500/d
# The cache file also keeps the count of requests, so a second run on the same day sends none.
cache: quota.db
cache_ttl: 30d
output: rated.jsonl
resume: true
