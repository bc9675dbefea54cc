"""Scripts the model and its critic apart."""

from tests.support.provider import Turn

PASS = Turn('{"pass": true, "reasons": []}')
FAIL = Turn('{"pass": false, "reasons": ["No observation says that."]}')


def is_critic(asked):
    return b"You are the critic" in asked.raw


def play(provider, turns, verdicts):
    """Returns the requests of each. The last of each script repeats."""
    model, critic = [], []

    def script(asked):
        seen, lines = (critic, verdicts) if is_critic(asked) else (model, turns)
        seen.append(asked)
        line = lines[min(len(seen), len(lines)) - 1]
        return line() if callable(line) else line

    provider.script = script
    return model, critic
