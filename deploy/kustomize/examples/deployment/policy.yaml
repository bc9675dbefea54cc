version: 1

upstreams:
  openai:
    kind: openai
    url: https://api.openai.com
    headers: {Authorization: "Bearer ${file:/etc/runbrake/keys/OPENAI_API_KEY}"}
  # Each upstream that is named here needs its key in the Secret runbrake-keys.
  # anthropic:
  #   kind: anthropic
  #   url: https://api.anthropic.com
  #   headers: {x-api-key: "${file:/etc/runbrake/keys/ANTHROPIC_API_KEY}"}
  # gemini:
  #   kind: gemini
  #   url: https://generativelanguage.googleapis.com
  #   headers: {x-goog-api-key: "${file:/etc/runbrake/keys/GEMINI_API_KEY}"}

unknown_model_price: {input: 15, output: 75}

policies:
  - name: support
    scope: turn    # each message from a user starts the limits afresh
    limits: {steps: 12, duration: 5m, cost: 1.00, output_tokens: 4000}
    loops:
      no_progress: balanced
