# Writes one record for each pull request of each repository, from GitHub's GraphQL API.
#
#   enrich --config github-pull-requests.yaml repos.jsonl
#
# Tried against: a stand-in, written from the service's docs.

args:
  query: |
    query($owner: String!, $repo: String!, $after: String) {
      repository(owner: $owner, name: $repo) {
        pullRequests(first: 100, after: $after) {
          nodes { number title }
          pageInfo { endCursor hasNextPage }
        }
      }
    }
url: https://api.github.com/graphql
bearer: ${SECRETS_ENV:GITHUB_TOKEN}
# The cursor is null for the first page.
json: '{"query": "${$query}", "variables": {"owner": "${.owner}", "repo": "${.repo}", "after": ${@cursor}}}'
lookup: true
jobs: 1
next: .data.repository.pullRequests.pageInfo.endCursor
while: .data.repository.pullRequests.pageInfo.hasNextPage
# GraphQL reports an error with status 200, and may send a part of the data beside it.
fail_when: .errors
split: .data.repository.pullRequests.nodes
merge: "{number, title}"
