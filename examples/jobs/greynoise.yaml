# Asks GreyNoise's Community API about each public address in `src_ip`.
#
#   enrich --config greynoise.yaml events.jsonl
#
# Tried against: a stand-in, written from the service's docs.

url: https://api.greynoise.io/v3/community/${.src_ip}
headers:
  key: ${SECRETS_ENV:GREYNOISE_KEY}
public_ips: true
# For an address that it has not seen, the service answers 404 with a useful body.
accept: 404
set_key: greynoise
# The quota is small, so the answers are kept between runs.
cache: greynoise.db
cache_ttl: 1d
