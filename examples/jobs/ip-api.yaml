# Locates each address in `src_ip` with ip-api, 100 addresses at a time. It needs no key.
#
#   enrich --config ip-api.yaml events.jsonl
#
# Tried against: a stand-in, written from the service's docs.

# The free endpoint is plain HTTP. It allows 15 requests a minute and says so in its headers,
# which enrich follows, so there is no `rate` here.
url: http://ip-api.com/batch?fields=status,query,country,city
key: .src_ip
json: ${batch}
lookup: true
batch: 100
batch_match: .query
miss_when: .status == "fail"
set_key: geo
