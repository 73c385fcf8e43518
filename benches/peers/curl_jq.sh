# Peer: the shell loop that people write first. One request at a time, nothing reused.
#
# Usage: bash curl_jq.sh BASE_URL < in.jsonl > out.jsonl
set -euo pipefail
while IFS= read -r line; do
    ip=$(jq -r .ip <<<"$line")
    jq -c --argjson geo "$(curl -fsS "$1$ip")" '.geo = $geo' <<<"$line"
done
