"""`pigeon agent init`, `chat` and `run`, as an owner types them."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from homing_pigeon.agent import service
from homing_pigeon.agent.history import finished_turns
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.scratch import box_rights
from homing_pigeon.cli import agent_home
from homing_pigeon.cli.agent_answers import model_section
from homing_pigeon.cli.main import app
from homing_pigeon.config.file import read_config, write_config
from homing_pigeon.config.loading import InvalidSettings
from homing_pigeon.errors import PigeonError
from homing_pigeon.sender import Client
from tests.support import judging
from tests.support import mail as mails
from tests.support.agents import make_home, talk
from tests.support.boxes import wait_for
from tests.support.judging import judge
from tests.support.providers import Call, Provider
from tests.support.runners import PIGEON, SANDBOX, Runner, pigeon
from tests.support.telegram import OWNER, TOKEN, Telegram

KEY = "sk-test-5f1c9a7e3b2d4c68"


def in_process(*words):
    return CliRunner().invoke(app, list(map(str, words)))


def init(runner, *flags):
    """Run `init` in this process. Returns what it said, or its error."""
    result = in_process("agent", "init", "--config", runner.config_file, *flags)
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


def test_a_held_job_waits_for_the_owner(made, caplog):
    config = json.loads(made.runner.config_file.read_text())
    policies = config["key_policies"]
    made.runner.config = config | {"key_policies": {"agent": policies["agent"] | {"approval": "always"}}}
    made.runner.reconfigure()
    made.provider.script = [Call("run_script", script="echo $((6 * 1111))", wait_sec=0.2), "It is done."]
    (turn,) = talk(made.home, "I approve of it.")
    with Client(made.home.sender) as client:
        box_rights(client)
    assert "waits for your approval, so" in caplog.text  # as an eval or a repair would, before it waits
    job_id = json.loads(turn.tool_uses[0].result)["job_id"]
    assert f"Read it with `pigeon approve {job_id} --show`" in turn.reply
    assert "6666" not in turn.tool_uses[0].result
    assert in_process("approve", job_id, "--config", made.runner.config_file).exit_code == 0
    made.provider.script = [Call("wait_for_job", job_id=job_id)]
    (turn,) = talk(made.home, "Go on.")
    made.runner.reconfigure(key_policies=policies)
    assert "6666" in turn.reply
    assert "I am not told" not in turn.reply


def test_a_backup_says_that_it_leaves_the_home_out(made, tmp_path):
    said = in_process("backup", tmp_path / "box.tgz", "--config", made.runner.config_file).output
    assert f"Stop the agent, and copy {made.home.path} too." in said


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
                made.provider.default = lambda request: judge()(request) if len(request.tools) == 1 else "Here."
                assert judging.command(made.home, "quality", "once").exit_code == 0
                assert phone.ask("Still there?") == "Here."
                assert judging.command(made.home, "quality", "once").stdout.count("  scored  ") == 1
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


def test_init_refuses_a_box_without_the_sandbox(unsandboxed_box, tmp_path):
    assert "--without-sandbox" in init(unsandboxed_box, "--home", tmp_path, "--model", "m")


def test_a_key_stays_only_with_the_server_that_it_was_given_for(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "from the environment")
    old = {"provider": "anthropic", "name": "claude-a", "api_key": KEY}
    assert model_section(old, None, "claude-b", None, None) == old | {"name": "claude-b"}
    assert "api_key" not in model_section(old, None, "local", "http://127.0.0.1:8080/v1", None)
    assert model_section(old, None, "gpt-5", None, None)["api_key"] == "from the environment"


def test_chat_answers_each_line_prints_only_text_and_records_a_turn_that_ctrl_c_ends(tmp_path, provider, agent_box):
    home, released = make_home(tmp_path, provider, agent_box), threading.Event()
    provider.script = [
        "A \x1b[2J\r\nscreen.",
        Call("run_script", script="true"),
        lambda _: released.wait(60) and "Late.",
    ]
    lines = [b"\xef\xbb\xbfOne \xff", b" ", b"x" * 100_000, b"/new", b"Two"]
    (tmp_path / "typed").write_bytes(b"\r\n".join(lines))
    with (tmp_path / "typed").open() as typed:
        pipes = {"stdin": typed, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        chat = subprocess.Popen([*PIGEON, "agent", "chat", "--home", home.path], **pipes)
    try:
        wait_for(lambda: len(provider.requests) == 3, "the job's result", 90)
    finally:
        chat.send_signal(signal.SIGINT)
        said = chat.communicate(timeout=30)[0].splitlines()
        released.set()
    starts = ["A \\x1b[2J", "screen.", "I did not act on that line", "This is a new conversation", "I stopped, as you"]
    assert all(line.startswith(start) for line, start in zip(said, starts, strict=True)), said
    assert (chat.returncode, provider.requests[0].last) == (130, "One \ufffd")
    assert [use.name for use in list(finished_turns(home))[-1].tool_uses] == ["run_script"]


def test_every_fault_of_the_settings_is_named_and_no_secret(tmp_path, provider):
    bot = {"bot_token": "pasted wrongly", "user": 1, "_note": "A comment."}
    home = make_home(tmp_path, provider, telegram=bot, limits={"steps_per_turn": 0})
    with pytest.raises(InvalidSettings) as refused:
        home.settings  # noqa: B018
    named = {fault.partition(":")[0] for fault in refused.value.faults}
    assert named == {"telegram.bot_token", "telegram.user", "telegram.user_id", "limits.steps_per_turn"}
    assert "the nearest is user_id" in str(refused.value)
    assert "pasted" not in str(refused.value)


def test_without_the_extra_it_says_what_to_install(tmp_path):
    program = "import sys; sys.modules['pydantic_ai'] = None; from homing_pigeon.cli.entry import main; main()"
    words = [sys.executable, "-c", program, "agent", "init", "--home", tmp_path]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 69
    assert "pip install '.[agent]'" in done.stderr


@pytest.mark.parametrize("command", ["run", "chat", "eval", "quality once", "memory list"])
def test_every_command_checks_for_the_extra_first(command, tmp_path, monkeypatch):
    monkeypatch.setattr(agent_home, "find_spec", lambda _name: None)
    assert "needs the agent extra" in str(in_process("agent", *command.split(), "--home", tmp_path).exception)


def test_init_changes_nothing_in_the_box_where_no_link_can_be_made(made, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(22, "A required privilege is not held by the client")  # Windows without Developer Mode

    monkeypatch.setattr(Path, "symlink_to", refuse)
    before = made.runner.config_file.read_bytes()
    said = init(made.runner, "--home", tmp_path, "--name", "other", "--model", "m", "--base-url", made.provider.url)
    assert "Developer Mode" in said and made.runner.config_file.read_bytes() == before


def test_the_agent_runs_on_a_loop_that_takes_no_signal_handler(monkeypatch):
    served = []

    class Service(list):
        async def serve(self):
            served.append(True)

    class LoopOfWindows(asyncio.SelectorEventLoop):
        add_signal_handler = asyncio.AbstractEventLoop.add_signal_handler

    monkeypatch.setattr(service, "open_assistant", nullcontext)
    monkeypatch.setattr(service, "AgentService", Service)
    with asyncio.Runner(loop_factory=LoopOfWindows) as loop:
        loop.run(service.serve_until_stopped(()))
    assert served
