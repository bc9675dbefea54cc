# runbrake test policies/platform/platform.yaml --team-config policies/platform/teams/research.yaml
scenarios:
  - name: an agent whose bash budget is spent can still submit
    labels: {team: research}
    policy: research
    steps:
      - {call: bash, arguments: {command: cat file$n}, repeat: 150}
      - {call: bash, arguments: {command: ls}, expect: refused budget_exceeded}
      - {call: bash, arguments: {command: echo DONE}}
    outcome: completed

  - name: the platform's ban holds here too
    labels: {team: research}
    steps:
      - {call: bash, arguments: {command: git push -f}, expect: refused budget_exceeded}

  - name: research goes on past the other teams' 200 a day
    labels: {team: research}
    spent: {team-day: 200}
    steps:
      - {answer: Done., tokens: {input: 1k, output: 100}}
    outcome: completed
