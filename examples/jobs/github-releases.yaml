# Adds the tag of every release to each record that has an `owner` and a `repo`.
#
#   enrich --config github-releases.yaml repos.jsonl
#
# Tried against: a stand-in, written from the service's docs.

url: https://api.github.com/repos/${.owner}/${.repo}/releases?per_page=100
bearer: ${SECRETS_ENV:GITHUB_TOKEN}
headers:
  Accept: application/vnd.github+json
next: "@link"
miss: 404
set:
  tags: map(.tag_name)
# GitHub asks for one request at a time. Once its quota is spent, the reset can be a whole hour away.
jobs: 1
max_wait: 2h
