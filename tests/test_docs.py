"""The manual's links lead somewhere, and its YAML is valid."""

import re
from pathlib import Path

import pytest
import yaml

from jevharness.config import Config
from jevharness.config.file import load_config
from jevharness.reasons import MEANINGS, Reason

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("adapters/*/README.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def settings_in(name):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "reference" / name).read_text(), re.DOTALL)
    return [load_config(yaml.safe_load(block)) for block in blocks]


def test_the_documented_settings_load_and_the_defaults_are_the_defaults():
    assert settings_in("configuration.md") == [Config()]
    assert settings_in("points.md") and settings_in("deciders.md")


def test_every_reason_is_explained():
    listed = (ROOT / "docs" / "reference" / "journal.md").read_text()
    assert [reason for reason in Reason if reason not in MEANINGS or f"`{reason}`" not in listed] == [Reason.OFF]
