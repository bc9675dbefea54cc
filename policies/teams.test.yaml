# runbrake test policies/teams.yaml
scenarios:
  - name: support may refund once, and inherits the ban on deleting
    labels: {team: support}
    policy: support
    steps:
      - {call: issue_refund, arguments: {order: 1}}
      - {call: issue_refund, arguments: {order: 2}, expect: refused budget_exceeded}
      - {call: delete_order, expect: refused budget_exceeded}

  - name: support has two minutes
    labels: {team: support}
    steps:
      - call: find_order
      - {answer: Sorry for the wait., wait: 2m, expect: stopped time_limit}

  - name: any other team is standard, where a repeat climbs the ladder
    labels: {team: sales}
    policy: standard
    steps:
      - {call: find_order, repeat: 2}
      - {call: find_order, repeat: 2, expect: notice repeated_call}
      - {call: find_order, repeat: 3, expect: refused repeated_call}
      - {call: find_order, expect: stopped repeated_call}
