# The built-in config: `runbrake serve` uses it when it is given no other.
# Its limits end a runaway and leave a long, healthy coding session alone.
version: 1

upstreams:
  openai: {kind: openai, url: "https://api.openai.com"}
  anthropic: {kind: anthropic, url: "https://api.anthropic.com"}
  gemini: {kind: gemini, url: "https://generativelanguage.googleapis.com"}

# USD per million tokens, for a model that the built-in price list does not know. It errs on the dear side.
unknown_model_price: {input: 15, output: 75, cache_read: 1.50, cache_write: 18.75}

policies:
  - name: default
    limits: {steps: 1000, duration: 24h, cost: 500, refusals: 20}
    loops:
      no_progress: balanced
