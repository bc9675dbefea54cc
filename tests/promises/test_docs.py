"""The manual stays true to the code."""

import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from runbrake.config import describe
from runbrake.config.load import load
from runbrake.core.faults import Cause
from runbrake.core.types import Outcome

ROOT = Path(__file__).parents[2]
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
MANUAL = "\n".join(PAGES.values())
EXAMPLES = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda text: str(len(text)))
def test_each_config_in_the_manual_loads(tmp_path, example):
    (tmp_path / "c.yaml").write_text(example, "utf-8")

    assert load(tmp_path / "c.yaml").warnings == []


def test_the_reference_is_that_of_the_models():
    assert PAGES[ROOT / "docs" / "config.md"].endswith(describe.reference()), "run `make docs`"


def test_every_error_code_and_outcome_is_in_the_manual():
    assert [name for name in (*(cause.code for cause in Cause), *Outcome) if f"`{name}`" not in MANUAL] == []


def test_the_schema_takes_every_example_and_finds_mistakes():
    validator = Draft7Validator(describe.json_schema())
    validator.check_schema(validator.schema)
    files = [file.read_text("utf-8") for file in (ROOT / "policies").glob("*.yaml") if ".test." not in file.name]
    mistakes = [
        "limits: {step: 3}",
        "limits: {steps: many}",
        "limits: {duration: 10}",
        "mode: shade",
        "tools: {a: {calls: -1}}",
    ]

    assert [
        error.message for text in (*EXAMPLES, *files) for error in validator.iter_errors(yaml.safe_load(text))
    ] == []
    assert not any(validator.is_valid(yaml.safe_load(f"policies: [{{name: a, {text}}}]")) for text in mistakes)


def test_every_link_leads_to_a_file():
    links = [page.parent / link for page, text in PAGES.items() for link in re.findall(r"\]\(([^)#:]+)[)#]", text)]

    assert links
    assert [link for link in links if not link.exists()] == []


def test_every_link_to_a_section_leads_to_a_heading():
    def anchors(text):
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.+)", text)}

    links = [
        ((page.parent / name).resolve() if name else page, anchor)
        for page, text in PAGES.items()
        for name, anchor in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", text)
    ]

    assert links
    assert [(page.name, anchor) for page, anchor in links if anchor not in anchors(PAGES[page])] == []
