# The research team's own config. Its coding agents work for long, and submit through `bash`.
policies:
  - name: research
    extends: default
    limits: {steps: 200, cost: 20}    # the most that the platform's guardrail allows
    tools:
      bash: {calls: 150}
    rules:
      - {name: submit, tool: bash, when: {command: {regex: '^echo DONE$'}}, finishes: completed}
