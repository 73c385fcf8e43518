# Creates a contact for each new email address, and updates the contact of each address that is there already.
# Records that have the same address go through these steps in turn, so the second finds what the first has created.
#
#   enrich --config upsert.yaml contacts.csv --failed failed.csv
#
# Tried against: Kinto 26.5 itself, and a stand-in.

args:
  contacts: https://kinto.example.com/v1/buckets/crm/collections/contacts/records
user: ${SECRETS_ENV:KINTO_LOGIN}
steps:
  - url: ${$contacts}
    query: {email: "${.email}"}
    set: {"!metadata id": ".data[0].id"}
  - when: $metadata.id != null
    url: ${$contacts}/${$metadata.id}
    method: PATCH
    json: {data: {name: "${.name}"}}
  - when: $metadata.id == null
    url: ${$contacts}
    json: {data: {email: "${.email}", name: "${.name}"}}
