steps:
  - url: http://contacts.invalid/find/${.k}
    set: {id: .key}
  - url: http://contacts.invalid/create/${.k}
    when: .id == null
    method: POST
    set: {created: .key}
    jobs: 2
