# Spend that a fleet shares: runbrake serve --store redis://redis:6379 --label team=research
version: 1

budgets:                              # each applies whatever the policy or the trajectory id
  team-day: {cost: 200, per: day, by: [label.team], warn_at: 80%}
  everyone: {cost: 20000, per: month}

policies:
  - name: capped
    models: ["gpt-5*", "claude-*"]    # any other model is refused
    limits:
      cost: 2.00                      # for each trajectory
      output_tokens: 8000             # keeps each hold small, so that calls can run in parallel
