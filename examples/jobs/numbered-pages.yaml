# Exports a list whose pages have numbers.
#
#   enrich --config numbered-pages.yaml
#
# Tried against: a stand-in. The service is made up.

null_input: true
url: https://api.example.com/orders
# This service calls its first page 0. For one that starts at 1, write ${@page}.
# Check which kind yours is: starting at 1 where it starts at 0 loses the first page.
query:
  page: ${$page - 1}
split: .data
# The pages end at an empty one. Some services answer 404 after the last page instead.
miss: 404
output: orders.jsonl
resume: true
