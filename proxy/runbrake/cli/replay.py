"""`runbrake replay`."""

import json
import sys
from argparse import Namespace
from collections import Counter

from multidict import CIMultiDict

from runbrake import money
from runbrake.cli.recorded import Recorded
from runbrake.cli.terminal import printable
from runbrake.config.load import BUILT_IN, ConfigError, load
from runbrake.config.policy import Policy
from runbrake.config.schema import Config
from runbrake.config.values import suggestion
from runbrake.core.faults import Cause, Fault
from runbrake.formats.documents import Json, as_object, as_text
from runbrake.offline import recordings
from runbrake.offline.player import Played, Player

MAX_LISTED = 10


def run(arguments: Namespace) -> int:
    try:
        config = load(arguments.config or BUILT_IN).config
    except ConfigError as error:
        print(error, file=sys.stderr)
        return 2
    chosen = config.policy_named(arguments.policy)
    if arguments.policy and not chosen:
        hint = suggestion(arguments.policy, [policy.name for policy in config.policies])
        print(f"runbrake: no policy is named {arguments.policy!r}; {hint}", file=sys.stderr)
        return 2
    player, recorded, summary = Player(config), Recorded(arguments.files), _Summary(config.currency)

    def play(document: Json) -> Played:
        policy = chosen or _policy_for(config, document, dict(arguments.label))
        played = player.play(policy, recordings.steps_of(document, policy))
        summary.add(document, policy, played)
        return played

    for name, played in recorded.map(play):
        if arguments.json:
            print(json.dumps(_line(name, played)))
    if not arguments.json:
        print("\n".join(map(printable, summary.lines())))
    for caveat in sorted(summary.caveats):
        print(printable(f"runbrake: {caveat}"), file=sys.stderr)
    return recorded.finish()


def _policy_for(config: Config, document: Json, labels: dict[str, str]) -> Policy:
    recorded = {key: str(value) for key, value in as_object(document.get("labels")).items()}
    matched = config.policy_for(recorded | labels, CIMultiDict())
    policy = config.policy_named(as_text(document.get("policy"))) if not labels and document.get("trace") else None
    if not (policy := policy or matched or (config.policies[0] if len(config.policies) == 1 else None)):
        raise Fault(Cause.NO_POLICY, "no policy matches this trajectory; choose one with --policy or --label")
    return policy


def _line(name: object, played: Played) -> Json:
    act = played.first("refuse", "stop") or played.first("notice")
    return {
        "id": name,
        "steps": len(played.usages),
        "first_notice": played.step_of_first("notice"),
        "first_refusal": played.step_of_first("refuse"),
        "stopped_at": played.step_of_first("stop"),
        "outcome": played.outcome,
        "evidence": act and {"code": act.code, "tool": act.tool, "reason": act.evidence},
    }


class _Summary:
    def __init__(self, currency: str) -> None:
        self.counts: Counter[str] = Counter()
        self.caveats: set[str] = set()
        self._currency = currency
        self._policies: set[str] = set()
        self._stops: Counter[str] = Counter()
        self._largest: list[tuple[int, str]] = []

    def add(self, document: Json, policy: Policy, played: Played) -> None:
        counts, act = self.counts, played.first("refuse", "stop")
        self._policies.add(policy.name)
        counts.update({"trajectories", *(each.action for each in played.acts)})
        if document.get("success") is True:
            counts.update({"successes": 1, "successes hit": int(bool(act))})
        for part, start in (("all", 0), ("stop", played.step_of_first("stop")), ("act", act and act.step)):
            if start is not None:
                tokens = sum(usage.tokens for usage in played.usages[start:])
                counts.update({f"{part} steps": len(played.usages[start:]), f"{part} tokens": tokens})
                counts[f"{part} cost"] += sum(played.costs[start:])
        if stop := played.first("stop"):
            self._stops[stop.code] += 1
        if act:
            name, saved = (
                str(document.get("id", "(no id)"))[:80],
                sum(usage.tokens for usage in played.usages[act.step :]),
            )
            what = f"refusal of {act.tool}" if act.action == "refuse" else "stop"
            line = f"{name}: {what} at step {act.step} of {len(played.usages)}, {act.code}: {act.evidence}"
            self._largest = sorted([*self._largest, (saved, line)], reverse=True)[:MAX_LISTED]
        if played.unpriced and len(self.caveats) < MAX_LISTED and policy.limits.cost is not None:
            self.caveats.add(f"the model {min(played.unpriced)[:80]!r} has no price, so it met no cost limit")

    def lines(self) -> list[str]:
        counts, total = self.counts, self.counts["trajectories"]
        if not total:
            return ["No trajectory was read."]

        def share(label: str, count: int) -> str:
            return f"  {label:<24}{count:>7,}  {count / total:6.1%}"

        lines = [
            f"Replayed {total:,} trajectories under policy {', '.join(sorted(self._policies))}: {self._spend('all')}",
            "",
        ]
        lines += [share("with a notice", counts["notice"]), share("with a refusal", counts["refuse"])]
        lines += [share("stopped", counts["stop"]), *(share(f"  {code}", n) for code, n in self._stops.most_common())]
        if counts["successes"]:
            lines += [
                "",
                f"Of {counts['successes']:,} marked as a success, {counts['successes hit']:,} met a refusal or a stop.",
            ]
        lines += ["", f"Saved by the stops: {self._spend('stop')}"]
        if counts["act steps"] != counts["stop steps"]:
            lines += [f"Spent after a first refusal or stop: {self._spend('act')}"]
        if self._largest:
            lines += ["", "The largest savings:", *(f"  {line}" for _, line in self._largest)]
        return [*lines, "", "Where a recording has no usage, a token is taken to be four characters."]

    def _spend(self, part: str) -> str:
        counts = self.counts
        share = "" if part == "all" else f" ({counts[f'{part} tokens'] / max(1, counts['all tokens']):.1%})"
        cost = f", {counts[f'{part} cost'] / money.UNIT:,.2f} {self._currency}" if counts["all cost"] else ""
        return f"{counts[f'{part} steps']:,} steps, {counts[f'{part} tokens']:,} tokens{share}{cost}"
