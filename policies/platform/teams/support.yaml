# The support team's own config. Its agents chat with customers, and change their records.
policies:
  - name: support
    extends: default
    scope: turn                       # the limits are for each message of a chat
    limits: {steps: 20, cost: 1}
    rules:
      - {name: writes, tool: ["create_*", "update_*"], calls: 10}
      - {name: big-refunds, tool: refund, when: {amount: {over: 100}}, calls: 0, message: Hand this to a person.}
      - {name: own-domain, tool: send_email, unless: {to: {regex: '^[\w.]+@example\.com$'}}, calls: 0}
