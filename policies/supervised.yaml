# A long job with a person in reach: at a limit it waits for a top-up, and a large refund waits for approval.
version: 1

policies:
  - name: supervised
    limits: {steps: 200, cost: 20.00, output_tokens: 8000}
    on_limit: pause                   # `runbrake pending` shows what waits, and the command that answers it
    pause: {timeout: 25m, then: stop} # silence is a denial
    tools:
      deploy: {calls: 1}
    rules:
      - name: large-refunds
        tool: refund
        when: {amount: {over: 100}}
        approve: true
    loops: {no_progress: balanced}    # a loop stops, and never pauses
