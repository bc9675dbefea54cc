"""Hooks in the config and on the command line. No message shows a URL or a secret, however it was written."""

import asyncio
import sys

import pytest
import yaml
from openai import OpenAI

from runbrake.config.load import ConfigError, load
from runbrake.offline import written
from tests.notify.conftest import PATH, SECRET
from tests.support.proxy import free_port

POLICIES = "policies: [{name: all}]\n"
URL = "https://hooks.example/hush"


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "c.yaml").write_text(POLICIES + text)
        return tmp_path / "c.yaml"

    return write


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        (f"{{url: '{URL}'}}", "the key 'events' is required"),
        (f"{{events: [], url: '{URL}'}}", "name at least one event"),
        (f"{{events: [pause], url: '{URL}'}}", "must be 'paused', 'stopped'"),
        (f"{{events: paused, url: '{URL}', format: teams}}", "must be 'json' or 'slack'"),
        (f"{{events: paused, url: '{URL}', match: {{headers: {{a: b}}}}}}", "matches `labels` only"),
        (f"{{events: paused, url: '{URL}', secrets: x}}", "unknown key 'secrets'; did you mean 'secret'?"),
        ("{events: paused, url: hooks.example/hush}", "expected an http:// or https:// URL"),
        ("{events: paused, url: 'https://hooks.example:hush/'}", "expected an http:// or https:// URL"),
        ("{events: paused, url: $HOOK}", "write a variable as ${NAME}"),
        (f"{{events: paused, url: '${{{URL}}}'}}", "write a variable as ${NAME}"),
        (f"{{events: paused, url: '${{file:{URL}}}'}}", "not the value itself"),
        (f"{{events: paused, url:{URL}}}", "put a space after the colon"),
        (f"{{events: paused, url: {URL},hush}}", "may be a secret"),
        ("{events: paused, url: {hooks.example/hush}}", "'url' has an empty value"),
        (f"{{events: paused, {URL}, {URL}}}", "duplicate key 'https://...'"),
        (f"{{events: paused, url: x}}\n{URL}: 1", "unknown key 'https://...'"),
        (URL, "expected a mapping"),
        (f"{{events: paused, url: '{URL}', secret: hush}}", "expected whsec_ and then base64"),
        (f"{{events: paused, url: '{URL}', secret: whsec_hush!}}", "expected whsec_ and then base64"),
        (f"{{events: paused, url: '{URL}', secret: whsec_}}", "expected whsec_ and then base64"),
        (f"{{events: paused, url: '{URL}', secret: '${{whsec_hush}}'}}", "not the value itself"),
        ("\n- ".join([f"{{events: paused, url: '{URL}'}}"] * 21), "at most 20 hooks"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_is_named_and_never_quoted(file, entry, problem):
    with pytest.raises(ConfigError) as raised:
        load(file(f"notify:\n- {entry}"))

    assert (problem in str(raised.value), "hush" in str(raised.value)) == (True, False), raised.value


@pytest.mark.parametrize(
    ("hook", "budget", "warning"),
    [
        ({"events": ["paused"], "secret": "whsec_aHVzaA=="}, None, "at least 24 random bytes"),
        ({"events": ["budget_spent"]}, None, "never fires"),
        ({"events": ["budget_warning"]}, {}, "never fires"),
        ({"events": ["paused", "budget_warning"]}, None, None),
        ({"events": ["budget_spent"], "match": {"labels": {"team": "a"}}}, {}, "hears of no budget"),
        ({"events": ["budget_spent"], "match": {"labels": {"team": "a"}}}, {"by": ["label.team"]}, None),
        ({"events": ["budget_spent"], "match": {"labels": {"team": "a"}}}, {"match": {"labels": {"team": "a"}}}, None),
    ],
)
def test_a_hook_that_cannot_work_as_meant_is_warned_of(file, hook, budget, warning):
    budgets = {} if budget is None else {"day": {"cost": 1, "per": "day", **budget}}

    warnings = load(file(yaml.safe_dump({"notify": [{"url": URL, **hook}], "budgets": budgets}))).warnings

    assert [warning in str(each) for each in warnings] == ([True] if warning else [])


def test_a_url_and_a_secret_that_are_written_out_are_in_no_repr_and_no_printed_config(file, runbrake):
    other = load(file("notify: [{events: paused, url: 'https://other.example'}]")).config
    path = file(f"notify: [{{events: paused, url: '{URL}', secret: '{SECRET}'}}]")
    config = load(path).config

    shown = f"{config!r} {config} {written.settings(path)} {runbrake('explain', '--config', path).stdout}"
    assert ("hush" in shown, SECRET in shown, config.revision) == (False, False, other.revision)


@pytest.mark.slow
def test_check_needs_no_variable_and_serve_names_the_one_that_it_lacks(file, runbrake):
    path = file("console_url: ${CONSOLE}\nnotify: [{events: paused, url: '${HOOK}', secret: '${KEY}'}]")

    def serve(**environment):
        done = runbrake("serve", "--config", path, "--store", "memory://", environment=environment)
        assert (done.returncode, "hush" in done.stderr) == (2, False)
        return done.stderr

    assert runbrake("check", "--strict", path).returncode == 0
    assert "hook 1: url: ${HOOK} is not set" in serve()
    assert "hook 1: secret: expected whsec_" in serve(HOOK="http://127.0.0.1:1/hush", KEY="hush")
    assert "console_url: ${CONSOLE} is not set" in serve(HOOK="http://127.0.0.1:1/hush", KEY=SECRET)


async def test_the_test_command_sends_a_sample_to_each_hook_and_says_how_it_went(file, runbrake, new_hook):
    signed, slack = await new_hook(), await new_hook()
    good = [signed.entry("paused", secret="${KEY}"), slack.entry("stopped", format="slack")]
    bad = [{"events": ["paused"], "url": url} for url in (f"http://127.0.0.1:{free_port()}{PATH}", "${HOOK}")]

    async def notify(hooks):
        path = file(yaml.safe_dump({"notify": hooks}))
        return await asyncio.to_thread(runbrake, "notify", "--test", "--config", path, environment={"KEY": SECRET})

    assert [(await notify(hooks)).returncode for hooks in ([], good)] == [2, 0]
    done = await notify(good + bad)

    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.splitlines() == [
        "hook 1: sent as json",
        "hook 2: sent as slack",
        "hook 3: failed: the connection was refused",
        "hook 4: url: ${HOOK} is not set, or is empty",
    ]
    OpenAI(api_key="fake").webhooks.verify_signature(signed.posts[0].body, signed.posts[0].headers, secret=SECRET)
    assert (signed.taken[0]["type"], slack.taken[0]["text"]) == ("test", "A test of this hook: sample")


async def test_run_tells_the_hooks_that_it_can_and_keeps_their_variables_from_the_agent(start, runbrake, hook):
    notify = [{"events": ["stopped"], "url": url} for url in ("${HOOK}", "${OTHER}")]
    path = start.write("limits: {steps: 0}", notify=notify, console_url="https://runbrake.example")
    agent = """
import json, os, urllib.request
print(os.environ["HOOK"], flush=True)
body = json.dumps({"model": "test-model", "messages": [{"role": "user", "content": "Hi"}]}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, body, {"Content-Type": "application/json"}))
"""
    command = ("run", "--config", path, "--", sys.executable, "-c", agent)

    done = await asyncio.to_thread(runbrake, *command, environment={"HOOK": hook.url})

    assert (done.stdout, "hook 2: url: ${OTHER} is not set" in done.stderr) == ("held-by-runbrake\n", True)
    assert [(told["type"], told["link"]) for told in hook.taken] == [("stopped", None)]
