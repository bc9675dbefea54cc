# runbrake test policies/supervised.yaml
scenarios:
  - name: a small refund never waits, and a large one runs once it is approved
    steps:
      - {call: refund, arguments: {amount: 50}}
      - {call: refund, arguments: {amount: 500}, expect: paused approval}
      - approve: true
      - answer: Both are refunded.
    outcome: completed

  - name: a denial refuses the call, and so does silence
    steps:
      - {call: refund, arguments: {amount: 500}, expect: paused approval}
      - {deny: Ask for the receipt first, expect: refused denied}
      - {call: refund, arguments: {amount: 400}, expect: paused approval}
      - {wait: 25m, expect: refused denied}

  - name: a top-up lets the job finish, and gives back no deploy
    model: gpt-4o
    steps:
      - {call: deploy, tokens: {input: 100k}}
      - {call: read_logs, arguments: {page: $n}, tokens: {input: 100k}, repeat: 78}
      - {call: deploy, arguments: {again: true}, tokens: {input: 120k}, expect: paused cost_limit}
      - {grant: {cost: 2}, expect: refused budget_exceeded}
      - {answer: It is deployed., tokens: {input: 120k}}
    outcome: completed

  - name: with nobody there, the pause ends as a stop
    steps:
      - {call: read_logs, arguments: {page: $n}, repeat: 200}
      - {answer: Nearly done., expect: paused step_limit}
      - {wait: 25m, expect: stopped step_limit}
    outcome: step_limit
