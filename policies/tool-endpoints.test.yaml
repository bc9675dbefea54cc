# runbrake test policies/tool-endpoints.yaml
scenarios:
  - name: quotes are charged what they report, until the budget is spent
    steps:
      - {endpoint: get_quote, arguments: {item: $n}, cost: 0.04, repeat: 4}
      - {endpoint: get_quote, arguments: {item: 5}, expect: refused budget_exceeded}

  - name: a quote that was too dear closes the tool
    steps:
      - {endpoint: get_quote, arguments: {item: 1}, cost: 0.06}
      - {endpoint: get_quote, arguments: {item: 2}, expect: refused budget_exceeded}

  - name: a repeated search is a loop, and a poll is not
    steps:
      - {endpoint: job_status, repeat: 10}
      - {endpoint: search_docs, arguments: {query: limits}}
      - {endpoint: search_docs, arguments: {query: limits}, expect: notice repeated_call}
      - {endpoint: search_docs, arguments: {query: limits}, expect: refused repeated_call}
