# Adds the country and the network of each address in `src_ip`, 1,000 addresses at a time.
#
#   enrich --config ipinfo.yaml events.jsonl
#
# Tried against: a stand-in, written from the service's docs.

# This endpoint serves free and paid plans alike. The paid `/batch` tells more, under other names:
# with that one, set `.geo.country_code` and `.as.asn`.
url: https://api.ipinfo.io/batch/lite
bearer: ${SECRETS_ENV:IPINFO_TOKEN}
key: .src_ip
public_ips: true
json: ${batch}
lookup: true
batch: 1000
batch_match: keys
set:
  country: .country_code
  asn: .asn
