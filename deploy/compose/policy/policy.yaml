# An edit is reloaded at once. With no `upstreams` it has the three public providers, and the agent's own key goes on.
version: 1

unknown_model_price: {input: 15, output: 75}

budgets:
  everything: {cost: 20, per: day}

policies:
  - name: trial
    limits: {steps: 40, duration: 30m, cost: 2.00, output_tokens: 8000}
    loops:
      no_progress: balanced
