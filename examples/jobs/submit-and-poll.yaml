# Submits each document to a service that works in the background, and waits for the result.
# If the run is stopped and started again, it asks about the submitted documents and does not submit them again.
#
#   enrich --config submit-and-poll.yaml documents.jsonl
#
# Tried against: a stand-in. The service is made up.

output: translated.jsonl
resume: true
steps:
  - url: https://api.example.com/translations
    json: {text: "${.text}"}
    set: {ticket: .id}
  - url: https://api.example.com/translations/${.ticket}
    retry_when: .state == "running"
    retry_for: 1h
    fail_when: .state == "failed"
    set: {translation: .result}
