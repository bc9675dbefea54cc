# Tools behind the proxy. Here runbrake can also cut a slow call, and learn what a call really cost.
version: 1

upstreams:
  openai: {kind: openai, url: "https://api.openai.com"}
  docs: {kind: mcp, url: "http://docs:8000/mcp"}      # the agent's MCP URL becomes http://127.0.0.1:4100/t/ID/docs
  partner:
    kind: http
    url: https://partner.example
    tools: {get_quote: "POST /v1/quote"}              # any other request is the tool `partner`

trajectories:
  missing: reject                     # a call with no trajectory id would belong to no budget

policies:
  - name: endpoints
    limits: {steps: 20, tool_calls: 40}
    tools:
      search_docs: {calls: 10, timeout: 20s}
      get_quote: {cost_per_call: 0.05, cost: 0.20}    # the reply header X-Tool-Cost gives the real cost
      job_status: {repeatable: true}                  # polling is no loop
    loops:
      identical: {notice_at: 2, refuse_at: 3, stop_at: 5}
