# Exports every Stripe customer. If the run stops, the same command goes on from there.
#
#   enrich --config stripe-customers.yaml
#
# Tried against: a stand-in, written from the service's docs.

null_input: true
url: https://api.stripe.com/v1/customers?limit=100
bearer: ${SECRETS_ENV:STRIPE_KEY}
# The cursor is the id of the last customer of the page before.
query:
  starting_after: ${@cursor}
next: .data[-1].id
while: .has_more
split: .data
output: customers.jsonl
resume: true
