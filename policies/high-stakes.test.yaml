# runbrake test policies/high-stakes.yaml
scenarios:
  - name: an answer that fails is revised once
    steps:
      - {answer: Probably 40., critic: fail, expect: refused critique_failed}
      - {answer: It is 42., critic: pass}
    outcome: completed

  - name: an answer that fails twice is not returned
    steps:
      - {call: submit, arguments: {total: 40}, critic: fail, expect: refused critique_failed}
      - {call: submit, arguments: {total: 41}, critic: fail, expect: stopped critique_failed}

  - name: nor is one that could not be checked
    steps:
      - {answer: It is 42., critic: error, expect: stopped critique_failed}

  - name: nothing is deleted, and no tool is made up
    offered: [delete_record, ask_user]
    steps:
      - {call: delete_record, expect: refused budget_exceeded}
      - {call: drop_table, expect: refused unknown_tool}
      - {call: ask_user, arguments: {question: "May I delete it?"}}
    outcome: needs_input

  - name: a provider that is down gets three retries, and then a minute's rest
    steps:
      - {outage: 503, repeat: 4}
      - {outage: 503, expect: stopped retry_limit}
      - {answer: It is 42., wait: 1m}
    outcome: completed
