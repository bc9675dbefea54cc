# One config for several teams. The first policy that matches wins.
# A sidecar gets its labels from the operator: runbrake serve --label team=support
version: 1

unknown_model_price: {input: 15, output: 75}    # per million tokens; without it, an unpriced model is refused

policies:
  - name: support
    match: {labels: {team: support}}
    extends: standard                 # everything below, but for the keys set here
    limits: {steps: 8, duration: 2m}
    tools:
      issue_refund: {calls: 1}

  - name: standard                    # it has no `match`, so it takes all the rest
    limits: {steps: 40, duration: 30m, cost: 5.00}
    tools:
      "delete_*": {calls: 0}
    loops:
      identical: {notice_at: 3, refuse_at: 5, stop_at: 8}
