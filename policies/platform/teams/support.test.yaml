# runbrake test policies/platform/platform.yaml --team-config policies/platform/teams/support.yaml
scenarios:
  - name: ten writes in all, across tools
    labels: {team: support}
    policy: support
    steps:
      - {call: create_ticket, arguments: {title: Problem $n}, repeat: 5}
      - {call: update_ticket, arguments: {ticket: T-$n}, repeat: 5}
      - {call: update_customer, expect: refused budget_exceeded}
      - call: read_ticket

  - name: small refunds pass, and mail goes only to colleagues
    labels: {team: support}
    steps:
      - {call: refund, arguments: {amount: 50}}
      - {call: refund, arguments: {amount: 250}, expect: refused budget_exceeded}
      - {call: send_email, arguments: {to: [ann@example.com]}}
      - {call: send_email, arguments: {to: [ann@example.com, bo@example.org]}, expect: refused budget_exceeded}

  - name: a customer stops at 2 a day
    labels: {team: support}
    user: ann
    spent: {user-day: 2}
    steps:
      - {answer: Hello., tokens: {input: 1k, output: 100}, expect: stopped shared_budget}
