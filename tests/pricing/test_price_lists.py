"""The names that the clouds use, the list's date, and an operator's newer list."""

import asyncio
import codecs
import gzip
import json
from importlib import metadata

import pytest

from runbrake import money
from runbrake.config.error import ConfigError
from runbrake.config.schema import Config, Upstream
from runbrake.core.types import Usage
from runbrake.pricing import lists
from runbrake.pricing.tariffs import tariff_for
from tests.support.provider import Turn
from tests.support.proxy import TOKEN, eventually

SONNET = "anthropic.claude-sonnet-4-5-20250929-v1:0"
ARN = "arn:aws:bedrock:us-east-1:123456789012"
BEDROCK = {
    SONNET: "3.3",
    f"us.{SONNET}": "3.3",
    f"ca.{SONNET}": "3.3",
    f"global.{SONNET}": "3",
    f"bedrock/eu.{SONNET}": "3.3",
    f"arn:aws:bedrock:us-east-1::foundation-model/{SONNET}": "3.3",
    f"{ARN}:inference-profile/global.{SONNET}": "3",
    f"{ARN}:application-inference-profile/abc123": None,
    f"{ARN}:application-inference-profile/aliased": "3.3",
    "us.amazon.nova-pro-v1:0": "0.8",
    "anthropic.claude-v2:1": "8",
    "us.novel.model-v1:0": None,
}
VERTEX = {
    "claude-sonnet-4-5@20250929": "3",
    "claude-3-5-sonnet-v2@20241022": "3",
    "claude-opus-4-1@20250805": "15",
    "claude-opus-4@20250514": "15",
    "gemini-2.5-flash@default": "0.3",
    "publishers/google/models/gemini-2.5-flash": "0.3",
}
AZURE = {"gpt-4o": "2.5", "gpt-35-turbo": "0.5", "azure/gpt-5": "1.25", "claude-sonnet-4-5": "3", "my-deployment": None}


@pytest.mark.parametrize(
    ("kind", "host", "prices"),
    [
        ("bedrock", "bedrock-runtime.us-east-1.amazonaws.com", BEDROCK),
        ("anthropic", "us-east5-aiplatform.googleapis.com", VERTEX),
        ("openai", "acme.openai.azure.com", AZURE),
    ],
    ids=["bedrock", "vertex", "azure"],
)
def test_a_clouds_names_have_the_same_price_at_a_private_endpoint(kind, host, prices):
    config = Config(policies=[{"name": "test"}])

    def price(upstream, model):
        tariff = tariff_for(config, upstream, model)
        return tariff and money.text(tariff.cost(Usage(1000), {}) * 1000)

    for url in (f"https://{host}", "http://127.0.0.1:9"):
        upstream = Upstream(kind=kind, url=url, models={"*/aliased": f"us.{SONNET}"})
        assert {model: price(upstream, model) for model in prices} == prices


def test_a_login_tells_the_cloud_where_neither_host_nor_name_does():
    config = Config(policies=[{"name": "test"}])
    private = {"kind": "openai", "url": "https://10.0.0.4"}

    assert tariff_for(config, Upstream(**private), "phi-4") is None
    assert tariff_for(config, Upstream(**private, auth={"azure": {}}), "phi-4") is not None


def price_list(price, **model):
    models = [{"id": "novel", "match": {"starts_with": "novel"}, "prices": {"input_mtok": price}} | model]
    providers = [{"id": "openai", "name": "OpenAI", "api_pattern": r"https://api\.openai\.com", "models": models}]
    return json.dumps({"units": {}, "providers": providers}).encode()


def test_the_installed_list_has_a_date():
    assert tuple(map(int, metadata.version("genai-prices").split("."))) in lists.DATES


async def test_the_date_shows_without_loading_the_list(start, runbrake):
    proxy = await start.process(environment={"PYTHONPROFILEIMPORTTIME": "1"})

    shown = await asyncio.to_thread(
        runbrake, "status", "--admin", proxy.admin_url, environment={"RUNBRAKE_ADMIN_TOKEN": TOKEN}
    )
    await proxy.ask()
    await eventually(lambda: proxy.logged("trajectory_ended"))

    assert f"prices of {(await proxy.api('status'))['prices']['date']}, built in" in shown.stdout
    assert not any("genai_prices" in line for line in proxy.lines)


async def test_a_newer_list_is_reloaded_and_a_bad_one_changes_no_price(start, provider, logged, tmp_path):
    def publish(data):
        (tmp_path / "next").write_bytes(data)
        (tmp_path / "next").rename(tmp_path / "prices.json")

    async def cost(trajectory, model="novel-1"):
        await proxy.ask("chat", trajectory, model=model)
        return (await proxy.trajectory(trajectory))["cost"]

    publish(price_list(2))
    proxy = await start("limits: {cost: 100}", {"config": tmp_path / "config.yaml"}, price_list="prices.json")
    provider.play(Turn("Done.", usage={"prompt_tokens": 100_000, "completion_tokens": 0}))
    assert (await cost("first"), await cost("built-in", "gpt-5")) == ("0.2", "0.125")

    publish(gzip.compress(price_list(4), mtime=1_800_000_000))
    await eventually(lambda: logged("config_reloaded"))
    assert (await cost("second"), (await proxy.api("status"))["prices"]["date"]) == ("0.4", "2027-01-15")

    publish(b"[{")
    await eventually(lambda: logged("config_reload_failed"))
    assert "prices.json:1: price_list: this is not valid JSON" in (await proxy.api("status"))["config"]["problems"][0]
    # A bad list does not hold back an edit of the config.
    start.write("limits: {cost: 200}", price_list="prices.json")
    await eventually(lambda: len(logged("config_reloaded")) == 2)
    assert (await cost("third"), await proxy.metric("runbrake_config_ok")) == ("0.4", 0)

    start.write("limits: {cost: 200}", price_list="missing.json")
    await eventually(lambda: len(logged("config_reload_failed")) == 2)
    assert await cost("fourth") == "0.4"

    start.write("limits: {cost: 200}")
    await eventually(lambda: len(logged("config_reloaded")) == 3)
    assert ((await proxy.ask(model="novel-1")).status, await proxy.metric("runbrake_config_ok")) == (400, 1)


async def test_output_that_a_list_has_no_rate_for_is_marked(start, settled, tmp_path):
    misspelt = price_list(1, prices={"input_mtok": 1, "output_mtoks": 5})
    (tmp_path / "prices.json").write_bytes(codecs.BOM_UTF8 + misspelt)
    proxy = await start(price_list="prices.json")

    await proxy.ask(model="novel-1")

    assert (await settled(proxy))["unpriced"] == ["output"]


def test_each_kind_of_bad_list_has_a_clear_error(tmp_path):
    cases = {
        b"": "not valid JSON",
        b"\xff\xff\xff": "decode",
        b"{}": "expected a list of providers",
        b"[" * 100_000: "recursion",
        b'[{"id": "a"}]': "provider 'a', at",
        gzip.compress(price_list(1))[:-20]: "cannot read this file",
        gzip.compress(b" " * (17 * 2**20), 1): "more than 16 MiB",
        price_list(-1): "out of range",
        price_list("cheap"): "provider 'openai', at",
        price_list(1, prices=[]): "has no `prices`",
        price_list(1, match={"regex": "("}): "provider 'openai'",
    }
    for data, problem in cases.items():
        (tmp_path / "prices.json").write_bytes(data)
        with pytest.raises(ConfigError, match=problem):
            lists.load(str(tmp_path / "prices.json"))


async def test_check_and_the_start_refuse_a_bad_list(start, runbrake):
    checked = runbrake("check", start.write("", price_list="missing.json"))

    assert (checked.returncode, "missing.json:1: price_list: cannot read this file" in checked.stderr) == (2, True)
    with pytest.raises(ConfigError, match=r"missing\.json"):
        await start(price_list="missing.json")


@pytest.mark.parametrize("discount", ["15", "100%", "-5%", "much"])
async def test_a_discount_is_a_share_below_the_whole(start, discount):
    with pytest.raises(ConfigError, match="discount"):
        await start(upstreams={"openai": {"kind": "openai", "url": "http://127.0.0.1:9", "discount": discount}})
