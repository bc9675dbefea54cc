# The platform's config, for a platform that lets teams write their own policies. Each team's sidecars start with:
#   runbrake serve --config platform.yaml --team-config teams/NAME.yaml --label team=NAME
version: 1

unknown_model_price: {input: 15, output: 75}    # per million tokens; without it, an unpriced model is refused

guardrails:                           # no team can loosen these
  - name: platform
    limits: {cost: 20, duration: 2h}
    rules:
      - name: no-force-push
        tool: bash
        when: {command: {regex: 'git push.* (-f|--force)'}}
        calls: 0
        message: Push to a new branch.

budgets:                              # shared by all runs, on all replicas
  team-day:
    cost: 200
    per: day
    by: [label.team]
    overrides: [{match: {labels: {team: research}}, cost: 500}]
  burst: {cost: 25, per: 10m, by: [label.team]}
  user-day: {cost: 2, per: day, by: [user], missing: skip}
  emails: {calls: 100, tool: send_email, per: day}

policies:                             # only a default, which teams may extend
  - name: default
    limits: {steps: 60, cost: 5, output_tokens: 8000, warn_at: 80%}
    loops: {no_progress: balanced}
