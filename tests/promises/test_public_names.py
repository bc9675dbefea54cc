"""A program that embeds runbrake starts at `cli`, `config` or `sidecar`, so their released names stay importable."""

from importlib import import_module

RELEASED = {
    "cli.api": "TIMEOUT_SECONDS Query ApiError Api Api.get Api.of_trajectory Api.listed Api.exported filters",
    "cli.check": "run",
    "cli.demo": "run",
    "cli.environment": "BASE_URLS STAND_IN base_url Routes Routes.environment",
    "cli.labels": "NAME one from_file",
    "cli.main": "main",
    "cli.recorded": "T Recorded Recorded.map Recorded.finish",
    "cli.replay": "MAX_LISTED run",
    "cli.run": "STOPPED run",
    "cli.run_summary": "MAX_SHADOWED summary",
    "cli.schema": "run",
    "cli.serve": "run",
    "cli.spend": "run",
    "cli.status": "run",
    "cli.suggest": "run",
    "cli.terminal": "printable print_table as_cell print_csv",
    "cli.test": "run",
    "cli.trajectories": "run",
    "cli.tuning": "tune",
    "config.actions": "TextActions REACT JSON PRESETS preset",
    "config.describe": "Schema json_schema reference",
    "config.expressions": "checked",
    "config.extends": "resolve",
    "config.keys": "tidy report_empty",
    "config.lint": "Where doubts mistakes",
    "config.live": "Live",
    "config.load": """
        BUILT_IN MAX_FILE_BYTES ConfigError Loaded load yaml_files is_scenarios version_of parse_file as_written
        node_at explain
    """,
    "config.policy": """
        T MAX_STREAK Mode Rung by_name Match Match.fits Match.covers Limits ToolRule ToolRule.cleans
        ToolRule.is_priced ToolRule.charge Identical Loops Loops.are_watched Critique Policy Policy.watched
        Policy.acting Policy.rule_for Policy.tool Policy.allows_model Budget Budget.is_near
    """,
    "config.schema": """
        MODEL_KINDS HeaderName Route route_fits Upstream Price Trajectories Ledger Config Config.revision
        Config.dollar Config.policy_named Config.policy_for
    """,
    "config.templates": "REFERENCE is_sendable checked",
    "config.tree": "MAX_NODES MAX_DEPTH Place Mistake Node Node.plain Node.entries Node.items Node.text_at Value parse",
    "config.values": """
        MAX_COUNT MAX_AMOUNT MAX_SECONDS may_be_secret suggestion Model read_number read_count read_size read_money
        read_duration read_share read_word Count Size Money Duration Share Name Title AnyCase
    """,
    "sidecar": """
        DRAIN_SECONDS MAX_HEADER_BYTES IDLE_CONNECTION_SECONDS STALLED_CLIENT_SECONDS Address Address.url ANY_PORT
        CannotListen Settings Sidecar running
    """,
}


def exists(module, name):
    found = import_module(f"runbrake.{module}")
    for part in name.split("."):
        if not hasattr(found, part):
            return False
        found = getattr(found, part)
    return True


def test_every_released_name_is_still_there():
    released = [(module, name) for module, names in RELEASED.items() for name in names.split()]

    assert [(module, name) for module, name in released if not exists(module, name)] == []
