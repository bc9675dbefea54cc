"""The rules of a policy, one a file.

`registry` lists them in order, `case` is what a rule on tool calls is shown, and `shadow` runs them without effect. A
rule only reads: it returns what it finds, and its caller records that.
"""
