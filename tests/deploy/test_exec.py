"""`pigeon-deploy exec`, over a real sshd and over Fly's fake.

The container is a folder of scripts here; tests/system/test_image.py has the real one. Scripts also stand in for sudo
and flyctl.
"""

import json
import os
import pty
import shlex
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from pigeon_deploy.record import DeploymentRecord
from tests.support.boxes import wait_for
from tests.support.clouds.fly import FakeFly
from tests.support.sshd import sshd, write_script

pytestmark = [pytest.mark.needs("sshd", "ssh"), pytest.mark.needs_root]

TEXT = ["a b", "", "it's", '"$(touch ran)"', "`id`;#\\", "line\nbreak", "é*", "--name"]
SUDO_PASSWORD = "it's $" + "mine"
# The words of this `pigeon` say what it is to do.
PIGEON = """
case $1 in
words) printf '%s\\0' "$@"; cat; echo complaint >&2; exit 7 ;;
terminal) test -t 0 && test -t 1 ;;
show) echo first; read -r answer; echo "$answer" ;;
backup) printf '\\377\\000\\r\\n'; echo written >&2; [ -z "$(cat)" ] ;;
console)
    sleep 120 >/dev/null 2>&1 &
    trap 'kill $!; rm "$MACHINE/console-port"' TERM
    echo "http://127.0.0.1:$(cat "$MACHINE/console-port")/sign-in?token=abc"
    wait ;;
key) echo '{}' >"$5" ;;
esac
"""
SCRIPTS = {
    "pigeon": PIGEON,
    "as-pigeon": 'exec "$@"',
    "podman": 'until [ "$1" = pigeon-appliance ]; do shift || exit 125; done; shift; exec "$@"',
    "id": 'if [ -e "$MACHINE/sudo" ]; then echo 1000; else echo 0; fi',
    "sudo": """
        wanted=$(cat "$MACHINE/sudo")
        if [ "$1" = -n ]; then [ -z "$wanted" ] || exit 1; shift
        else read -r given && [ "$given" = "$wanted" ] || exit 1; shift 3; fi
        exec "$@"
    """,
}
# Splits `--command` into words, as Fly does, and hides the exit status, as flyctl may.
FLYCTL = "import shlex, subprocess, sys; subprocess.run(shlex.split(sys.argv[-1]))"
# Answers the question for the sudo password, which is otherwise asked only at a terminal.
DEPLOY = (
    "import os; from pigeon_deploy import cli, console; console.ask = lambda *_, **__: os.environ['ANSWER']; cli.run()"
)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    for name, text in SCRIPTS.items():
        write_script(folder / "bin" / name, text)
    environment = {"PATH": f"{folder}/bin:{os.defpath}", "MACHINE": folder}
    with sshd(folder, environment) as login:
        yield folder, {name: str(value) for name, value in environment.items()}, login


@pytest.fixture
def line(request, machine, tmp_path, monkeypatch):
    """The start of the command line, for a box that is reached in the way that the parameter names."""
    folder, environment, login = machine
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.defpath}")
    monkeypatch.setenv("ANSWER", SUDO_PASSWORD)
    (folder / "sudo").unlink(missing_ok=True)
    if request.param.startswith("sudo"):
        (folder / "sudo").write_text(SUDO_PASSWORD if request.param == "sudo with a password" else "")
    if request.param == "flyctl":
        variables = shlex.join(f"{name}={value}" for name, value in environment.items())
        write_script(tmp_path / "bin/fly", f'exec env {variables} {sys.executable} -c {shlex.quote(FLYCTL)} "$@"')
    cloud = FakeFly()
    cloud.add_running_machine("pigeon")
    cloud.run = lambda _, words, stdin: subprocess.run(
        words, input=stdin, env=environment, capture_output=True, text=True
    )
    for name, value in (cloud.environment | {"FLY_API_TOKEN": cloud.token}).items():
        monkeypatch.setenv(name, value)
    DeploymentRecord(name="pigeon", kind="fly" if "fly" in request.param else "ssh", login=login).save()
    yield [sys.executable, "-c", DEPLOY, "exec", "--"]
    cloud.close()


def by(*ways):
    return pytest.mark.parametrize("line", ways, indirect=True)


def run(line, *words, stdin=b""):
    return subprocess.run([*line, *words], input=stdin, capture_output=True, timeout=60)


@by("root", "sudo", "sudo with a password", "flyctl", "fly's API")
def test_arguments_input_output_and_the_exit_code_pass_unchanged(line):
    done = run(line, "words", *TEXT, stdin=b"one\n~.\ntwo")
    assert done.stdout.decode().split("\0") == ["words", *TEXT, "one\n~.\ntwo"]
    assert (done.returncode, done.stderr) == (7, b"complaint\n")


@by("root", "flyctl")
def test_output_arrives_while_the_command_runs(line):
    with subprocess.Popen([*line, "show", "--follow"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as command:
        assert command.stdout.readline() == b"first\n"
        assert command.communicate(b"second\n")[0] == b"second\n"


@by("root", "flyctl")
def test_a_backup_is_saved_here_whole_or_not_at_all(line, tmp_path):
    assert run(line, "backup", "my box.tar").returncode == 0
    assert (tmp_path / "my box.tar").read_bytes() == b"\xff\x00\r\n"
    assert (tmp_path / "my box.tar").stat().st_mode & 0o777 == 0o600
    assert run(line, "backup", "fails", stdin=b"fail").returncode == 1
    assert not [*tmp_path.glob("fails"), *tmp_path.glob(".pigeon*")]


@by("fly's API")
def test_without_flyctl_a_sender_config_comes_home_and_a_backup_asks_for_flyctl(line, tmp_path):
    assert run(line, "key", "add", "web", "--sender-config=web.json").returncode == 0
    assert json.loads((tmp_path / "web.json").read_text()) == {}
    assert b"Install flyctl" in run(line, "backup", "box.tar").stderr


@by("root")
def test_a_terminal_here_is_a_terminal_there(line):
    ours, theirs = pty.openpty()
    try:
        assert subprocess.run([*line, "terminal"], stdin=theirs, stdout=theirs, timeout=60).returncode == 0
    finally:
        os.close(ours), os.close(theirs)


@by("sudo with a password")
def test_a_wrong_sudo_password_runs_nothing(line, monkeypatch):
    monkeypatch.setenv("ANSWER", "wrong")
    done = run(line, "words")
    assert (done.returncode, done.stdout) == (1, b"") and b"nothing was run" in done.stderr


@by("root")
def test_what_cannot_work_is_refused_with_the_reason(line, command, tmp_path):
    (tmp_path / "kept").write_text("mine")
    reasons = {"backup kept": "exists", "backup no/file": "no folder", "restore kept": "--force", "run": "already"}
    for words, reason in (reasons | {"gateway pair": "is a box", "connect cursor": "--sender-config"}).items():
        outcome = command("exec", "--", *words.split())
        assert outcome.code == 2 and reason in outcome.said
    record = DeploymentRecord.load("pigeon")
    record.login = record.login.model_copy(update={"user": "no-such-user"})
    record.save()
    outcome = command("exec", "--", "pause")
    assert outcome.code == 69 and "nothing was run" in outcome.said


@by("root", "flyctl")
def test_the_tunnel_brings_a_console_that_ends_with_it(line, machine):
    with socket.create_server(("127.0.0.1", 0)) as far_end:
        far_end.settimeout(60)
        (machine[0] / "console-port").write_text(str(far_end.getsockname()[1]))
        with subprocess.Popen([*line[:-2], "tunnel", "--port=0"], stdout=subprocess.PIPE, text=True) as tunnel:
            try:
                address = urlsplit(next(text.strip() for text in tunnel.stdout if text.startswith("http://")))
                with socket.create_connection(("127.0.0.1", address.port), 60) as browser:
                    with far_end.accept()[0] as connection:
                        connection.sendall(b"a page")
                    assert (browser.recv(100), address.query) == (b"a page", "token=abc")
                    assert browser.recv(100) == b""  # a browser must learn that a kept connection has closed
            finally:
                tunnel.send_signal(signal.SIGINT)
    assert tunnel.returncode == 0
    wait_for(lambda: not (machine[0] / "console-port").exists(), "the console to end")
