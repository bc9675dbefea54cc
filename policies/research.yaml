# A research agent: twelve steps, and a budget for each of its tools.
version: 1
currency: GBP
usd_rate: 0.79                        # one USD in GBP, for the built-in list of model prices

policies:
  - name: research
    limits: {steps: 12}
    announce: true                    # the model is told these budgets at the start
    tools:
      search_web: {calls: 3}
      retrieve_document: {calls: 12}
      # Each call is charged £0.05. If the tool reports that one cost more, the tool is closed.
      call_external_api: {calls: 6, price: £0.05, cost_per_call: £0.05}
      run_code_sandbox: {calls: 2}
