"""The package as a user gets it: installed into a new environment, and run away from the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def built_wheel(folder):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=CHECKOUT, check=True)
    return next(folder.glob("*.whl")).as_uri()


def git_url(_folder):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("needs a git checkout")
    return "git+" + CHECKOUT.as_uri().replace("file://", "file://localhost")  # older pips want a host


@pytest.mark.timeout(400)
@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_demo_works_from(source, tmp_path):
    programs = tmp_path / "env" / "bin"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", programs.parent], check=True)
    pip = [sys.executable, "-m", "pip", "--python", programs / "python", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, f"homing-pigeon-appliance[demo] @ {source(tmp_path)}"], check=True)

    def run(*words):
        return subprocess.run([programs / words[0], *words[1:]], cwd=tmp_path, capture_output=True, text=True)

    demo = run("pigeon", "demo")
    assert (demo.returncode, "Verified result, exit code 0" in demo.stdout) == (0, True), demo.stderr
    assert "extra" in run("pigeon-deploy", "status").stderr
    subprocess.run([*pip[:5], "uninstall", "--quiet", "--yes", "mcp"], check=True)  # the demo's gateway brought it
    assert "extra" in run("pigeon", "mcp").stderr
