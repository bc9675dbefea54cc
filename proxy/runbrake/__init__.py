"""runbrake: a sidecar reverse proxy that bounds an unmodified agent.

A *trajectory* is one run of one agent. A *step* is one model call, and a *call* is one use of a tool. A *policy* sets
limits on a trajectory, and acts in three ways: a *notice* adds text to a tool's result, a *refusal* answers a call
with an *observation* in the tool's place, and a *stop* ends the trajectory with an *outcome*.

A request goes one way: `relay` reads it with `wire`, asks `core`, appends to `store`, and forwards it.
"""

__version__ = "0.1.0"
