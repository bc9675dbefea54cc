"""runbrake: a sidecar reverse proxy that bounds an unmodified agent.

A *trajectory* is one run of one agent. A *step* is one model call, and a *call* is one use of a tool. A *policy* sets
limits on a trajectory, and acts in three ways: a *notice* adds text to a tool's result, a *refusal* answers a call
with an *observation* in the tool's place, and a *stop* ends the trajectory with an *outcome*.

The `relay` carries each request as the `engine` tells it to. The engine reads the request with `formats` and `history`,
and asks the `core` for decisions, which the `store` keeps. docs/development.md follows one request through them.
"""

__version__ = "0.1.0"
