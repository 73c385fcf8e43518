# Adds a row for each line of each order that is new, or has changed, since the last run. Run it from cron.
# An order that changes is added again, so the last rows for an id are the current ones.
#
#   enrich --config nightly-export.yaml --arg site https://data.example.com/sales
#
# Tried against: Datasette 0.65 itself, and a stand-in.

args:
  site: null
null_input: true
# The cache file remembers how far the export has come. Keep it with the output.
cache: lines.db
output: lines.csv
resume: true
steps:
  # Asking from the mark on, and not after it, finds an order that changed later in the same second.
  - url: ${$site}/orders.json?_shape=array&_sort=updated_at
    query:
      updated_at__gte: ${@since}
    next: "@link"
    split: .
    since: .updated_at
  - url: ${$site}/lines.json?_shape=array&order_id=${.id}
    next: "@link"
    split: .
    merge: "{sku, quantity}"
