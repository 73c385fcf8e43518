# Indexes each record in OpenSearch as a document under its `sku`, 500 to a request.
#
#   enrich --config bulk-index.yaml products.jsonl --failed rejected.jsonl
#
# The bulk API answers 200 even if it has rejected some documents, so each result is judged by itself.
# A document that the server was too busy for is sent again, without the others. Any other rejected document goes to the
# failed file, with the server's reason in `error`. Mend those documents, and feed that file back with another `--failed`.
# The reason is taken out of each document before it is sent.
#
# Tried against: OpenSearch 3.5 itself, and a stand-in.

args:
  index: https://search.example.com/products
url: ${$index}/_bulk
batch: 500
batch_item: ${.}
body: "${batch | map({index: {_id: .sku}}, .) | ndjson}"
batch_results: .items
batch_match: position
retry_when: .index.status == 429
fail_when: .index.error
error_key: error
