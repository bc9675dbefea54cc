# An agent whose answers are acted on: few steps, a budget for each tool, and a critic before any answer is returned.
version: 1

policies:
  - name: high-stakes
    limits: {steps: 12, duration: 10m, cost: 2.00, retries: 3}
    on_limit: wrap_up                 # at a limit, one last step says what was done and what was not
    unknown_tool: refuse
    finish_tools: {submit: completed, ask_user: needs_input}
    results: {max_bytes: 20kB}        # a longer result is cut, and the model is told how to get the rest
    tools:
      search_web: {calls: 3}
      retrieve_document: {calls: 12}
      "delete_*": {calls: 0}
    loops: {no_progress: balanced}
    critique:                         # the critic is the agent's own model, with the agent's own key
      revisions: 1
      on_fail: stop                   # an answer that fails twice is not returned
      on_error: stop                  # nor is one that could not be checked
