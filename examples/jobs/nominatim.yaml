# Adds `lat` and `lon` to a table with the columns Street, Postal code and City.
# A row that has both already is not asked about. The data is © OpenStreetMap contributors, under the ODbL.
#
#   enrich --config nominatim.yaml --arg agent 'shop-map/1.0 (you@example.com)' shops.csv -o placed.csv
#
# Tried against: a stand-in, written from the service's docs.

args:
  agent: null
url: https://nominatim.openstreetmap.org/search?format=jsonv2&limit=1
# For an address in one piece, replace these three with `q: ${.address}`.
query:
  street: ${.Street}
  postalcode: ${."Postal code"|or:}
  city: ${.City}
merge: .[0] | {lat, lon}
skip_existing: true

# The public server's usage policy allows small, one-time bulk jobs. It asks for a User-Agent that
# names your application, one thread, one request a second at most, and a cache.
user_agent: ${$agent}
jobs: 1
# A job that runs regularly, or for more than a day, must use `rate: [1/s, 4/m]`. The cache file
# keeps the count for the minute between runs, and 1/s stops those four from going at once.
rate: 1/s
cache: places.db
cache_ttl: 90d
