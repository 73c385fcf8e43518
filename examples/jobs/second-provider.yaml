# Asks a free service first, and a paid one only about the addresses that the first does not know.
#
#   enrich --config second-provider.yaml visitors.jsonl
#
# Tried against: a stand-in. The services are made up.

steps:
  - url: https://free.example.com/ip/${.ip}
    miss: 404
    set: {country: .country}
  - when: .country == null
    url: https://paid.example.com/ip/${.ip}
    set: {country: .country}
