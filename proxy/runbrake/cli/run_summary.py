"""What `runbrake run` says at the end."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from runbrake.cli.terminal import printable
from runbrake.config.schema import Config
from runbrake.pricing.tariffs import tariff_anywhere

MAX_SHADOWED = 5


def summary(run: Any, config: Config) -> str:
    if not run:
        return (
            "runbrake: no counted request reached the proxy, or each was refused as logged above. "
            "Does the agent take its base URL from the environment?"
        )
    tokens = run["tokens"]
    lines = [
        f"runbrake: {': '.join(filter(None, (run['outcome'] or 'ended with no answer', run['reason'])))}",
        f"  policy {run['policy']}, {run['steps']} steps, {tokens['input']:,} tokens in and {tokens['output']:,} out, "
        f"{run['cost']} {config.currency}",
        *(f"  {name}: {use['calls']} run, {use['refused']} refused" for name, use in run["tools"].items()),
        *(f"  {remark}" for remark in _remarks(run, config)),
    ]
    return "\n".join(map(printable, lines))


def _remarks(run: Any, config: Config) -> Iterator[str]:
    admitted = [event for event in run["events"] if event["type"] == "step_admitted"]
    if any(event.get("purpose") == "wrap_up" for event in admitted):
        yield "the last step was the wrap-up"
    for model in sorted({event["model"] for event in admitted}):
        if not tariff_anywhere(config, model):
            yield f"{model} has no price, so its calls are not in the cost"
    shadowed = [event for event in run["events"] if event["type"] == "shadowed" and event["action"] != "notice"]
    for event in (*shadowed[:-1][: MAX_SHADOWED - 1], *shadowed[-1:]):
        what = "stopped it" if event["action"] == "stop" else f"refused {event.get('tool', 'a step')}"
        yield f"shadow mode would have {what}: {event['code']}: {event['evidence']}"
    if policy := config.policy_named(run["policy"]):
        unruled = [name for name in run["tools"] if name not in policy.tools]
        for rule in policy.tools.keys() - map(policy.rule_for, run["tools"]):
            for tool in get_close_matches(rule, unruled, n=1, cutoff=0.85):
                yield f"the rule for {rule!r} met no call; did you mean {tool!r}?"
