"""`pigeon connect` on a real, running box, with a home folder of its own for the assistants' files."""

import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
from mcp import StdioServerParameters

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.gateway.pairing import redeem
from homing_pigeon.gateway.state import open_sign_ins
from homing_pigeon.sender import Client
from tests.support.mcp_host import connected
from tests.support.runners import SANDBOX, Runner, pigeon

pytestmark = pytest.mark.needs("bwrap", "git")


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    runner = Runner(
        tmp_path_factory.mktemp("box") / "runner", security=SANDBOX, additional_secrets={"old": new_secret()}
    )
    yield runner.start()
    runner.stop()


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def connect(home):
    def connect(runner, *words, succeeds=True):
        places = {"HOME": str(home), "XDG_CONFIG_HOME": "", "CODEX_HOME": "", "CLAUDE_CONFIG_DIR": ""}
        done = pigeon("connect", *words, "--config", runner.config_file, env=runner.env | places)
        assert (done.returncode == 0) == succeeds, done.stderr
        return done

    return connect


def settings_of(runner):
    return json.loads(runner.config_file.read_text())


def test_entry_works_and_its_folder_is_under_review_for_this_key_alone(runner, connect, home, tmp_path):
    (app := tmp_path / "my app").mkdir()
    (app / "a").write_text("before")
    (app / "json.py").write_text("raise SystemExit('the project ran outside the sandbox')")
    (home / ".claude.json").write_text('{"theme": "dark"}')
    done = connect(runner, "claude-code", "--folder", app)
    written = json.loads((home / ".claude.json").read_text())
    assert written == {"theme": "dark"} | json.loads(done.stdout)
    assert re.search(r"trial job ran.*: (\S+)", done.stderr)[1] in runner.log
    assert settings_of(runner)["additional_secrets"]["claude-code"] not in done.stdout + done.stderr + str(written)

    server = StdioServerParameters(**written["mcpServers"]["homing-pigeon"], env=dict(os.environ), cwd=app)
    with connected(server) as host:
        assert host.call("run_script", workspace="my-app", script="echo after > a; cat a")["stdout"] == "after\n"
        assert host.call("request_access", hosts=["packages.test"], reason="tools")["state"] == "held"
    assert "It may ask you for more" in done.stderr and "May not have the runner download" in done.stderr
    assert (app / "a").read_text() == "before"
    with Client.from_config(runner.config_file, key_id="old") as old:
        assert "folders.my-app.keys" in old.run("cat a", workspace="my-app").stderr


def test_print_writes_no_entry_and_a_second_run_keeps_the_key(runner, connect, home, tmp_path):
    printed = connect(runner, "codex", "--print", "--host", "one.example")
    assert not (home / ".codex").exists()
    secret = settings_of(runner)["additional_secrets"]["codex"]
    commit = "git -c user.name=a -c user.email=a@example.org commit -qm first --allow-empty"
    setup = f"git init -q repository && cd repository && {commit} && git worktree add -q ../tree"
    subprocess.run(setup, shell=True, cwd=tmp_path, check=True)
    again = connect(runner, "codex", "--host", "two.example", "--folder", tmp_path / "tree")
    assert tomllib.loads((home / ".codex" / "config.toml").read_text()) == tomllib.loads(printed.stdout)
    assert settings_of(runner)["additional_secrets"]["codex"] == secret
    assert settings_of(runner)["key_policies"]["codex"]["allowed_hosts"] == ["one.example", "two.example"]
    assert f"add {tmp_path}/repository/.git to" in again.stderr


def test_web_gives_the_address_and_a_code_that_works(runner, connect, tmp_path):
    done = connect(runner, "web", "--url", "https://box.example/", "--state-dir", tmp_path / "gateway")
    assert "https://box.example/mcp" in done.stdout
    with open_sign_ins(tmp_path / "gateway") as db:
        redeem(db, done.stdout.split()[-1])


def test_refusals_change_nothing(runner, connect, home):
    (home / ".cursor").mkdir()
    (file := home / ".cursor" / "mcp.json").write_text('{"mcpServers": {"homing-pigeon": {"command": "theirs"}}}')
    before = runner.config_file.read_text(), file.read_text()
    assert "--yes" in connect(runner, "cursor", succeeds=False).stderr
    assert "another purpose" in connect(runner, "cursor", "--name", "old", succeeds=False).stderr
    assert "no URL" in connect(runner, "cursor", "--yes", "--host", "https://a.example", succeeds=False).stderr
    assert (runner.config_file.read_text(), file.read_text()) == before


def test_failed_trial_writes_no_entry_and_offers_no_folder(runner, connect, home):
    done = connect(runner, "claude-desktop", "--folder", runner.folder, "--access", "write", succeeds=False)
    assert "The trial job failed" in done.stderr
    assert (list(home.rglob("*.json")), "runner" in settings_of(runner).get("folders", {})) == ([], False)


@pytest.mark.needs("dovecot")
@pytest.mark.needs_root
def test_box_that_only_reads_mail_hands_out_no_login(make_runner, mail, connect, home):
    runner = make_runner(**mail.settings)
    connect(runner, "claude-desktop")
    entry = json.loads((home / ".config" / "Claude" / "claude_desktop_config.json").read_text())
    given = json.loads(Path(entry["mcpServers"]["homing-pigeon"]["args"][-1]).read_text())
    assert (given["transports"], list(given["additional_secrets"])) == (["file"], ["claude-desktop"])
    assert [name for name in given if "mail" in name or name == "shared_secret"] == []

    done = connect(runner, "mail", "--address", "helper@example.org")
    config = settings_of(runner)
    assert (config["additional_secrets"]["mail"] in done.stdout, "trial job ran" in done.stderr) == (True, True)
    assert config["mailbox_password"] not in done.stdout + done.stderr
    assert config["mailbox_login_holders"] == []

    runner.stop()
    assert "not running" in connect(runner, "cursor", succeeds=False).stderr
