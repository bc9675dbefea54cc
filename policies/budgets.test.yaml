# runbrake test policies/budgets.yaml
scenarios:
  - name: a team that has spent its day waits for the next
    labels: {team: research}
    model: claude-sonnet-4-5
    spent: {team-day: 200}
    steps:
      - {answer: Hello., tokens: {input: 1000, output: 100}, expect: stopped shared_budget}
      - wait: 1d
      - {answer: Hello., tokens: {input: 1000, output: 100}}
    outcome: completed

  - name: one trajectory cannot spend more than 2.00
    labels: {team: research}
    model: claude-sonnet-4-5
    steps:
      - {call: read, arguments: {page: $n}, tokens: {input: 100k, output: 1k}, repeat: 6}
      - {call: read, arguments: {page: 7}, tokens: {input: 100k, output: 1k}, expect: stopped cost_limit}

  - name: another model is refused
    labels: {team: research}
    model: gemini-2.5-pro
    steps:
      - {answer: Hello., expect: refused model_not_allowed}

  - name: a sidecar with no team label is refused
    steps:
      - {answer: Hello., expect: refused no_budget_value}
