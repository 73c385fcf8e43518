# Posts each new or edited entry of a feed to a webhook. Run it from cron, or add --poll 5m.
# The first run posts every entry that the feed has. An entry whose POST fails is tried again in the next run.
#
#   enrich --config forward-feed.yaml
#
# Tried against: a stand-in. The services are made up.

null_input: true
changed_only: true
cache: seen.db
steps:
  - url: https://news.example.com/feed.json
    split: .items
  - url: ${SECRETS_ENV:WEBHOOK_URL}
    json: {text: "${.title}"}
