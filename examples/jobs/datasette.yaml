# Exports a table of a Datasette site to CSV.
#
#   enrich --config datasette.yaml --arg table https://data.example.com/sales/orders
#
# Tried against: Datasette 0.65 itself, and a stand-in.

args:
  table: null
null_input: true
url: ${$table}.json?_shape=array&_size=max
next: "@link"
split: .
output: table.csv
resume: true
