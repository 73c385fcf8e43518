- url: http://jobs.invalid/login
  method: POST
  set: {"!metadata token": .token}
- url: http://jobs.invalid/pages/${.k}?page=${@page}
  bearer: ${!metadata token}
  split: .d
  set: {id: .id}
- url: http://jobs.invalid/first/${.id}
  method: POST
  set: {job: .key}
- url: http://jobs.invalid/second/${.job}
  method: POST
  headers: {Idempotency-Key: "${@uuid}"}
  set: {r: .key}
