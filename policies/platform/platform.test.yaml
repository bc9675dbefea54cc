# runbrake test policies/platform/platform.yaml
scenarios:
  - name: a team with no config of its own gets the default, and cannot force a push
    labels: {team: sales}
    policy: default
    steps:
      - {call: bash, arguments: {command: git push origin fix}}
      - {call: bash, arguments: {command: git push origin main --force}, expect: refused budget_exceeded}

  - name: a team stops at 200 a day
    labels: {team: sales}
    spent: {team-day: 200}
    steps:
      - {answer: Done., tokens: {input: 1k, output: 100}, expect: stopped shared_budget}

  - name: the 101st email of a day is refused, and its run goes on
    labels: {team: sales}
    spent: {emails: 99}
    steps:
      - {call: send_email, arguments: {to: ann@example.com}}
      - {call: send_email, arguments: {to: bo@example.com}, expect: refused budget_exceeded}
      - answer: One is sent.
    outcome: completed
