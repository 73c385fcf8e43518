# Adds the known vulnerabilities to each record that has a `name`, an `ecosystem` and a `version`.
#
#   enrich --config osv.yaml packages.jsonl
#
# Tried against: a stand-in, written from the service's docs.

lookup: true
steps:
  - url: https://api.osv.dev/v1/querybatch
    json: '{"queries": ${batch}}'
    batch: 1000
    batch_item: '{"package": {"name": "${.name}", "ecosystem": "${.ecosystem}"}, "version": "${.version}"}'
    batch_results: .results
    batch_match: position
    set:
      vulns: "[.vulns[]?.id]"
      "!metadata cut_short": has("next_page_token")
  # OSV cuts results short once a batch has about 3,000 vulnerabilities, or one package about 1,000.
  # Such a package is asked about alone, over all of its pages.
  - when: $metadata.cut_short
    url: https://api.osv.dev/v1/query
    json: '{"package": {"name": "${.name}", "ecosystem": "${.ecosystem}"}, "version": "${.version}", "page_token": ${@cursor}}'
    next: .next_page_token
    set:
      # A page may have a token and no `vulns`.
      vulns: "{vulns: []} + . | .vulns | map(.id)"
