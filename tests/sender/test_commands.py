"""The sender's and the owner's commands, against a real runner."""

import hashlib
import json
import subprocess
import sys

import pytest

from homing_pigeon.cli.main import COMMANDS, load_command
from homing_pigeon.sender import Client, NoReply
from tests.support import wire
from tests.support.mail import make_mail
from tests.support.runners import Runner, pigeon


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    running = Runner(tmp_path_factory.mktemp("box")).start()
    yield running
    running.stop()


def test_send_prints_the_streams_and_exits_with_the_jobs_code(runner):
    sent = runner.owner("send", "-c", 'printf "\\033[2J$1 $A\\n"; echo err >&2; exit 7', "--arg", "x", "--env", "A=b=c")
    assert (sent.returncode, sent.stdout, sent.stderr.splitlines()[0]) == (7, "\\x1b[2Jx b=c\n", "err")


def test_output_that_the_locale_lacks_is_escaped(runner):
    sent = pigeon("send", "-c", "echo café", "--config", runner.config_file, env={"PYTHONIOENCODING": "ascii"})
    assert (sent.returncode, sent.stdout) == (0, "caf\\xe9\n")


@pytest.mark.parametrize(
    ("words", "code", "named"),
    [
        (["-c", "sleep 9", "--timeout", "1"], 124, "timed out"),
        (["--recipe", "absent"], 126, "no recipe"),
        (["-c", "sleep 1", "--wait", "0.01"], 75, "pigeon status"),
        ([], 2, "exactly one"),
        (["absent.sh"], 2, "absent.sh"),
        (["-c", "true", "--view", "all"], 2, "'redacted'"),
        (["-c", "true", "--key-id", "nobody"], 2, "no key nobody"),
        (["-c", "true", "--interpreter", "[bash"], 2, "--interpreter"),
    ],
)
def test_send_explains_other_endings_without_a_traceback(runner, words, code, named):
    sent = runner.owner("send", *words)
    assert (sent.returncode, named in sent.stderr, "Traceback" in sent.stderr) == (code, True, False), sent.stderr


def test_send_takes_a_windows_script_and_a_folder_and_saves_outputs(runner, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "a.bin").write_bytes(b"\0\xff\r\n")
    (tmp_path / "src" / ".env").write_text("stays home")
    (tmp_path / "job.sh").write_text("if true; then\n ls -A app\nfi\ncp app/a.bin out\n", "utf-8-sig", newline="\r\n")
    sent = runner.owner(
        "send", tmp_path / "job.sh", "--file", f"app={tmp_path}/src", "--output", "out", "--output-dir", tmp_path
    )
    assert (sent.stdout, (tmp_path / "out").read_bytes()) == (".env\na.bin\n", b"\0\xff\r\n")


def test_message_built_from_a_secret_alone_runs_and_its_reply_verifies_in_any_form(runner, tmp_path):
    env = {"PIGEON_SHARED_SECRET": runner.config["shared_secret"], "PIGEON_CONFIG": str(tmp_path / "none")}
    (runner.state / "inbox" / "printed").write_text(
        pigeon("send", "-c", "echo by hand", "--job-id", "hand", env=env).stdout
    )
    wire.reply(runner, "hand")
    text = (runner.state / "outbox" / "hand.result.txt").read_text()
    subject, _, body = text.partition("\n\n")
    for words, given in [
        ((), text),
        (("--job-id", "hand"), body),
        ((), make_mail(subject, body, cte="base64").as_string()),
    ]:
        assert json.loads(pigeon("verify", "--json", *words, env=env, stdin=given).stdout)["stdout"] == "by hand\n"
    assert pigeon("verify", env=env, stdin=text.replace('"ct":"', '"ct":"AAAA')).returncode == 65


def test_job_can_be_followed_from_the_command_line(runner):
    job_id = runner.owner("send", "-c", "seq 3", "--no-wait").stdout.strip()
    assert runner.owner("status", job_id, "--wait").stdout == "1\n2\n3\n"
    assert runner.owner("query", job_id, "--tail", "1", "--grep", "^2").stdout == "3\n2\n"
    assert "finished" in runner.owner("status", job_id).stdout
    assert json.loads(runner.owner("cancel", job_id, "--json").stdout)["status"] == "finished"


def test_owner_sees_what_the_sender_did_not_and_can_open_the_digest(runner):
    result = runner.run("echo tangerine | tr a-z A-Z", result_policy={"view": "attested"})
    shown = json.loads(runner.owner("show", result["job_id"], "--json").stdout)
    assert hashlib.sha384((shown["opening"]["salt"] + shown["stdout"]).encode()).hexdigest() == result["output_digest"]
    assert "TANGERINE" in runner.owner("show", result["job_id"]).stdout
    assert json.loads(runner.owner("jobs", "--json").stdout)[0]["status"] == "ok"


def test_client_ignores_forged_and_stale_replies(runner):
    (runner.state / "outbox" / "twice.result.txt").write_text('[HOMING-PIGEON] result twice\n\n{"exit_code":0}')
    with pytest.raises(NoReply, match="1 that did not verify"):
        runner.client.wait("twice", 0)
    assert runner.run("echo first", job_id="twice")["stdout"] == "first\n"
    with Client.from_settings(runner.config) as other:
        assert "pick a new one" in other.run("echo second", job_id="twice").stderr


def test_client_imports_nothing_that_only_linux_has(runner):
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "termios", "psutil", "inotify_simple"]))
from homing_pigeon.sender import Client
import homing_pigeon.cli.send, homing_pigeon.transports.email.channel
print(Client.from_config({str(runner.config_file)!r}).ping().stdout)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "pong\n"


def test_doctor_passes_a_good_box_and_names_each_fix(runner, make_runner):
    checks = {check["name"]: check for check in json.loads(runner.owner("doctor", "--json").stdout)}
    assert [checks[name]["status"] for name in ("config", "clock", "file", "sandbox")] == ["ok", "ok", "ok", "warn"]
    broken = make_runner(start=False, transport_file={"inbox_dir": str(runner.config_file)}).owner("doctor")
    assert (broken.returncode, "must be a folder" in broken.stdout) == (1, True)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_loads_and_has_help(name):
    command = load_command(name)
    assert all(each.help for each in [command, *getattr(command, "commands", {}).values()])
