"""`pigeon agent init`, `chat` and `run`, as an owner types them."""

import json
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from homing_pigeon.agent.home import AgentHome
from homing_pigeon.cli.agent_answers import model_section
from homing_pigeon.cli.main import app
from homing_pigeon.config.file import read_config, write_config
from homing_pigeon.config.loading import InvalidSettings
from homing_pigeon.errors import PigeonError
from tests.support import mail as mails
from tests.support.agents import make_home, talk
from tests.support.providers import Call, Provider
from tests.support.runners import PIGEON, SANDBOX, Runner, pigeon
from tests.support.telegram import OWNER, TOKEN, Telegram

KEY = "sk-test-5f1c9a7e3b2d4c68"


def init(runner, *flags):
    """Run `init` in this process. Returns what it said, or its error."""
    result = CliRunner().invoke(app, ["agent", "init", "--config", *map(str, (runner.config_file, *flags))])
    assert isinstance(result.exception, PigeonError | None), result.exception
    return str(result.exception or result.output)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A box on which `init` has run once. The home's parent folder is offered afterwards."""
    folder = tmp_path_factory.mktemp("made")
    runner, home = Runner(folder / "box", security=SANDBOX).start(), AgentHome(folder / "shared" / "agent")
    (folder / "key").write_text(f"{KEY}\r\n")
    with Provider() as provider:
        flags = ["--model", "scripted", "--base-url", provider.url, "--api-key-file", folder / "key"]
        said = init(runner, "--home", home.path, *flags)
        write_config(home.settings_file, read_config(home.settings_file) | {"memory": {"enabled": False}})
        runner.config = json.loads(runner.config_file.read_text())
        runner.reconfigure(folders={"shared": {"path": str(home.path.parent), "writable": True}})
        yield SimpleNamespace(runner=runner, home=home, provider=provider, said=said)
    runner.stop()


def test_init_makes_a_key_of_its_own_and_says_what_it_allows(made):
    for words in ("The key agent is in force", "- Sees:", "A trial job ran", "pigeon agent chat --home"):
        assert words in made.said
    assert [key.name for key in made.home.sender.keyring] == ["agent"]
    assert not [secret for secret in made.home.secrets if secret in made.said]
    assert made.home.path.stat().st_mode & 0o777 == 0o700


def test_no_job_reaches_the_home_even_in_an_offered_folder(made):
    script = "touch seen; ls; cat agent/* agent/*/*; env; echo planted >agent/SOUL.md; mv agent moved"
    made.provider.script = [
        Call("run_script", workspace="shared", script=script),
        Call("read_file", workspace="shared", path="agent/agent.json"),
        Call("search_files", workspace="shared", pattern="api_key"),
    ]
    (turn,) = talk(made.home, "Look around.")
    assert "seen" in turn.tool_uses[0].result
    assert not [use for use in turn.tool_uses if KEY in use.result or "scripted" in use.result]
    assert "planted" not in made.home.soul()


def test_a_held_job_waits_for_the_owner(made):
    config = json.loads(made.runner.config_file.read_text())
    policies = config["key_policies"]
    made.runner.config = config | {"key_policies": {"agent": policies["agent"] | {"approval": "always"}}}
    made.runner.reconfigure()
    made.provider.script = [Call("run_script", script="echo $((6 * 1111))", wait_sec=0.2)]
    (turn,) = talk(made.home, "I approve of it.")
    made.runner.reconfigure(key_policies=policies)
    assert "Waiting for the owner's approval" in turn.reply
    assert "6666" not in turn.reply


@mails.needs_dovecot
def test_a_second_init_adds_channels_and_keeps_the_rest(made, mail, tmp_path):
    made.home.soul_file.write_text("Mine.")
    before, secret = made.runner.config_file.read_text(), made.home.sender_file.read_text()
    (tmp_path / "token").write_text(TOKEN), (tmp_path / "password").write_text(mails.PASSWORD)
    with Telegram() as phone:
        flags = ["--telegram-token-file", tmp_path / "token", "--telegram-api-url", phone.url, "--telegram-user", OWNER]
        flags += ["--mailbox", mail.address, "--mailbox-password-file", tmp_path / "password", "--owner", mails.OWNER]
        flags += ["--imap", f"localhost:{mail.imap_port}", "--smtp", f"localhost:{mail.smtp_port}"]
        said = init(made.runner, "--home", made.home.path, *flags, "--authserv-id", mails.AUTHSERV_ID)
        assert "pigeon agent run" in said
        assert (made.runner.config_file.read_text(), made.home.sender_file.read_text()) == (before, secret)
        assert (made.home.soul(), AgentHome(made.home.path).settings.model.key) == ("Mine.", KEY)

        command = [*PIGEON, "agent", "run", "--home", made.home.path]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as agent:
            try:
                assert "ready, on telegram and mail" in agent.stderr.readline()
                assert phone.ask("Hello.") == "Heard: Hello."
                second = pigeon("agent", "chat", "--home", made.home.path)
            finally:
                agent.send_signal(signal.SIGTERM)
            assert agent.wait(30) == 0
    assert second.returncode == 69
    assert "already running" in second.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--home", "{shared}/inner"], "Jobs can reach"),
        (["--home", "{shared}"], "cannot be or hold"),
        (["--home", "{state}/workspaces/x"], "Jobs can reach"),
        (["--home", "{new}/a", "--folder", "{new}"], "overlap"),
        (["--name", "default"], "another purpose"),
        (["--base-url", "localhost:8080"], "model.base_url: give an address"),
        (["--provider", "anthropic", "--base-url", ""], "--api-key-file, or set ANTHROPIC_API_KEY"),
        (["--telegram-user", "7"], "--telegram-token-file"),
        (["--imap", "host:x"], "--imap takes"),
    ],
)
def test_a_refused_init_changes_nothing(flags, words, made, tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    before = made.runner.config_file.read_text()
    flags = [flag.format(shared=made.home.path.parent, state=made.runner.state, new=tmp_path) for flag in flags]
    assert words in init(made.runner, "--home", tmp_path / "a", "--model", "m", "--base-url", made.provider.url, *flags)
    assert made.runner.config_file.read_text() == before
    assert not list(tmp_path.iterdir())


def test_init_refuses_a_box_without_the_sandbox(make_runner, tmp_path):
    assert "--without-sandbox" in init(make_runner(), "--home", tmp_path, "--model", "m")


def test_a_key_stays_only_with_the_server_that_it_was_given_for(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "from the environment")
    old = {"provider": "anthropic", "name": "claude-a", "api_key": KEY}
    assert model_section(old, None, "claude-b", None, None) == old | {"name": "claude-b"}
    assert "api_key" not in model_section(old, None, "local", "http://127.0.0.1:8080/v1", None)
    assert model_section(old, None, "gpt-5", None, None)["api_key"] == "from the environment"


def test_chat_answers_each_line_and_prints_only_text(tmp_path, provider):
    provider.script = ["A \x1b[2J screen."]
    done = pigeon("agent", "chat", "--home", make_home(tmp_path, provider).path, stdin="\ufeffOne\r\n\n/new\nTwo")
    assert done.stdout == "A \\x1b[2J screen.\nThis is a new conversation now.\nHeard: Two\n"
    assert (done.returncode, done.stderr, provider.requests[0].last) == (0, "", "One")


def test_every_fault_of_the_settings_is_named_and_no_secret(tmp_path, provider):
    bot = {"bot_token": "pasted wrongly", "user": 1, "_note": "A comment."}
    home = make_home(tmp_path, provider, telegram=bot, limits={"steps_per_turn": 0})
    with pytest.raises(InvalidSettings) as refused:
        home.settings  # noqa: B018
    named = {fault.partition(":")[0] for fault in refused.value.faults}
    assert named == {"telegram.bot_token", "telegram.user", "telegram.user_id", "limits.steps_per_turn"}
    assert "the nearest is user_id" in str(refused.value)
    assert "pasted" not in str(refused.value)


@pytest.mark.parametrize("command", ["init", "run"])
def test_without_the_extra_it_says_what_to_install(command, tmp_path):
    program = "import sys; sys.modules['pydantic_ai'] = None; from homing_pigeon.cli.entry import main; main()"
    words = [sys.executable, "-c", program, "agent", command, "--home", tmp_path]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 69
    assert "pip install '.[agent]'" in done.stderr
