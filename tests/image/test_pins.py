"""The image's pins against pyproject.toml. `make pins` renews them."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.images import CHECKOUT

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
EXTRAS = PROJECT["project"]["optional-dependencies"]
SERVERS = [*EXTRAS["gateway"], *EXTRAS["mcp"], *EXTRAS["console"]]
WANTED = {
    "requirements.txt": PROJECT["project"]["dependencies"]
    + [text for text in SERVERS if PROJECT["project"]["name"] not in text]
    + EXTRAS["console"],
    "build-requirements.txt": PROJECT["build-system"]["requires"],
}


def entries(file):
    return (CHECKOUT / "appliance/image" / file).read_text().replace("\\\n", "").splitlines()


def pins(file):
    return dict(entry.split()[0].split("==") for entry in entries(file))


@pytest.mark.parametrize("file", WANTED)
def test_pins_satisfy_the_project(file):
    for wanted in map(Requirement, WANTED[file]):
        if wanted.marker and not wanted.marker.evaluate({"sys_platform": "linux"}):
            continue
        pinned = pins(file).get(canonicalize_name(wanted.name))
        assert pinned and pinned in wanted.specifier, f"{wanted} is pinned at {pinned}; run `make pins`"


@pytest.mark.parametrize("file", WANTED)
def test_each_entry_is_a_version_with_hashes_and_names_no_host(file):
    assert entries(file)
    for entry in entries(file):
        assert re.fullmatch(r"[a-z0-9-]+==[\w.]+( +--hash=sha256:[0-9a-f]{64})+", entry)


def test_no_other_extra_is_pinned():
    names = {canonicalize_name(Requirement(text).name) for text in EXTRAS["deploy"] + EXTRAS["demo"]}
    assert not names & set(pins("requirements.txt"))
