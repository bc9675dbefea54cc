"""The manual stays true to the code."""

import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from runbrake.config import policy, schema
from runbrake.config.load import load
from runbrake.core.faults import Cause

ROOT = Path(__file__).parent.parent
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
MANUAL = "\n".join(PAGES.values())


@pytest.mark.parametrize(
    "example", re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL), ids=lambda text: str(len(text))
)
def test_each_config_in_the_manual_loads(tmp_path, example):
    (tmp_path / "c.yaml").write_text(example, "utf-8")

    assert load(tmp_path / "c.yaml").warnings == []


def test_every_key_and_error_code_is_in_the_manual():
    classes = [
        each
        for module in (policy, schema)
        for each in vars(module).values()
        if isinstance(each, type) and each.__name__[0] != "_"
    ]
    names = {key for model in classes if issubclass(model, BaseModel) for key in model.model_fields}
    names |= {cause.code for cause in Cause}

    assert [name for name in sorted(names) if not re.search(rf"[`.]{name}`|\b{name}:", MANUAL)] == []


def test_every_link_leads_to_a_file():
    links = [page.parent / link for page, text in PAGES.items() for link in re.findall(r"\]\(([^)#:]+)[)#]", text)]

    assert links
    assert [link for link in links if not link.exists()] == []
