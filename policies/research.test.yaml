# runbrake test policies/research.yaml
scenarios:
  - name: a fourth search is refused, and the agent can still answer
    steps:
      - {call: search_web, arguments: {query: topic $n}, repeat: 3}
      - {call: search_web, arguments: {query: one more}, expect: refused budget_exceeded}
      - {call: retrieve_document, arguments: {id: 7}}
      - answer: Here is what I found.
    outcome: completed

  - name: of parallel calls, the first that fit run
    steps:
      - calls:
          - {call: run_code_sandbox, arguments: {file: a.py}}
          - {call: run_code_sandbox, arguments: {file: b.py}}
          - {call: run_code_sandbox, arguments: {file: c.py}, expect: refused budget_exceeded}

  - name: an answer on the twelfth step is a success
    steps:
      - {call: retrieve_document, arguments: {id: $n}, repeat: 11}
      - answer: Just in time.
    outcome: completed

  - name: a thirteenth step is stopped
    steps:
      - {call: retrieve_document, arguments: {id: $n}, repeat: 12}
      - {answer: Too late., expect: stopped step_limit}

  - name: an API that turns out too dear is closed
    steps:
      - {endpoint: call_external_api, cost: £0.08}
      - {endpoint: call_external_api, expect: refused budget_exceeded}
