"""The manual against the product."""

import json
import re
from pathlib import Path

import pytest
import typer

from docs.generate import PAGES, leaf_commands
from homing_pigeon.cli.main import COMMANDS, load_command
from homing_pigeon.config.layers import Layers
from homing_pigeon.config.settings import Settings
from pigeon_deploy.cli import app as deploy

ROOT = Path(__file__).parents[1]
MANUAL = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
each_page = pytest.mark.parametrize("page", MANUAL, ids=[page.name for page in MANUAL])


@pytest.fixture(scope="module")
def flags():
    trees = {f"pigeon {name}": load_command(name) for name in COMMANDS} | {
        "pigeon-deploy": typer.main.get_command(deploy)
    }
    return {
        path: {"--help", *(flag for param in command.params for flag in (*param.opts, *param.secondary_opts))}
        for name, tree in trees.items()
        for path, command in leaf_commands(name, tree)
    }


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == PAGES[name](), "run `make docs`"


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_readme_lists_every_page():
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in (ROOT / "README.md").read_text()
    ] == []


@each_page
def test_commands_and_flags_exist(page, flags):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?:^ *|`)(pigeon(?:-deploy)? [a-z][^`#|\n]*)", text, re.M):
        line = line.replace("pigeon-deploy exec -- ", "pigeon ").removesuffix(" --")
        words = line.split()
        known = [
            path for path in flags if f"{' '.join(words)} ".startswith(f"{path} ") or path.startswith(line.strip())
        ]
        assert known, line
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags[known[0]], line


@each_page
def test_config_examples_are_valid(page):
    for block in re.findall(r"```json\n(\{.*?)```", page.read_text(), re.S):
        if set(example := json.loads(block)) & set(Settings.model_fields):
            (layers := Layers()).add(example, page.name)
            assert Settings.model_validate(layers.values).model_fields_set
