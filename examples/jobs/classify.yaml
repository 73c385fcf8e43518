# Has a language model label the `review` of each record or row. It works with OpenAI, and under
# --base-url with any service that has the same API.
#
#   enrich --config classify.yaml --arg model "$MODEL" reviews.csv -o classified.csv
#
# Tried against: a stand-in, written from the service's docs.

args:
  # Models are shut down after a while, so take a name from the service's current list.
  model: null
url: https://api.openai.com/v1/chat/completions
bearer: ${SECRETS_ENV:OPENAI_API_KEY}
json:
  model: ${$model}
  messages:
    - role: user
      content: "Answer with one word, positive or negative: ${.review}"
lookup: true
# A model may be silent for longer than the usual 30 seconds.
read_timeout: 3m
set:
  sentiment: .choices[0].message.content

# The job stops with exit 3 before it has used a million tokens, however often it is restarted.
# To go on, run it again with a higher --budget.
cost: .usage.total_tokens
budget: 1000000
resume: true
cache: answers.db
cache_ttl: 30d
