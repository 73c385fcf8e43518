# Asks GreyNoise about 10,000 addresses at a time, which needs a subscription.
# An address that the service leaves out of its answer gets null.
#
#   enrich --config greynoise-bulk.yaml events.jsonl
#
# Tried against: a stand-in, written from the service's docs.

# Without `?quick=true`, the service sends all that it knows of each address.
url: https://api.greynoise.io/v3/ip?quick=true
headers:
  key: ${SECRETS_ENV:GREYNOISE_KEY}
key: .src_ip
public_ips: true
json: '{"ips": ${batch}}'
lookup: true
batch: 10000
batch_results: .data
batch_match: .ip
set_key: greynoise
