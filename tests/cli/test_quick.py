"""Commands that only read: they import little, and behave as they do through typer."""

import inspect
import os
import re
import signal
import subprocess
import sys
from importlib import import_module

import pytest

from homing_pigeon.cli.main import load_command
from homing_pigeon.cli.quick import QUICK_COMMANDS
from tests.support.runners import PIGEON, Runner

THROUGH_TYPER = [sys.executable, "-c", "from homing_pigeon.cli.main import main; main()"]
SLOW_LIBRARIES = {"typer", "pydantic", "cryptography", "re2", "psutil"}


def started_once(folder):
    runner = Runner(folder).start()
    runner.run("echo hello | tee greeting", job_id="first", workspace="desk")
    return runner


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    runner = started_once(tmp_path_factory.mktemp("running"))
    yield runner
    runner.stop()


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    runner = started_once(tmp_path_factory.mktemp("stopped"))
    runner.stop()
    return runner


def run(program, line, runner, **env):
    words = [*program, *line.split(), "--config", runner.config_file]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | env)
    return done.returncode, done.stdout, done.stderr


def slow_imports(line, runner):
    code, printed, trace = run(PIGEON, line, runner, PYTHONVERBOSE="1")
    assert code == 0
    assert printed
    imported = set(re.findall(r"^import '([\w.]+)'", trace, re.MULTILINE))
    assert "homing_pigeon.cli.quick" in imported
    return imported & SLOW_LIBRARIES


@pytest.mark.parametrize(
    "line",
    [
        *("jobs", "jobs -n 3 --status ok --json", "show first", "health", "key list", "grant list", "posture"),
        *("approve", "services list", "workspace list", "workspace diff --job first", "quarantine list"),
        *("inspect outbox", "inspect refusals", "alerts --severity High", "briefs", "search hello", "note", "page"),
        *("config get workers", "config get security"),
    ],
)
def test_beside_a_runner_no_slow_library_is_imported(running, line):
    assert slow_imports(line, running) == set()


@pytest.mark.parametrize("line", ["jobs", "show first", "oracle", "approve", "inspect refusals"])
def test_on_a_stopped_box_typer_is_not_imported_nor_pydantic_unless_the_settings_are_read(stopped, line):
    assert slow_imports(line, stopped) <= ({"pydantic", "cryptography", "re2"} if line == "show first" else set())


def test_reading_a_setting_from_the_file_imports_pydantic_alone(running):
    assert slow_imports("config get workers --reveal", running) == {"pydantic"}


@pytest.mark.parametrize(
    "key",
    ["Workers", "security", "shared_secret", "shared_secret --reveal", "shared_secret_file", "wrokers", "folders.a"],
)
def test_a_setting_is_the_same_from_a_runner_as_from_the_file(running, key):
    line = f"config get {key}"
    assert run(PIGEON, line, running) == run(PIGEON, line, running, PIGEON_RUNNER_ID="not the runner's")


def test_a_setting_follows_the_callers_environment_and_the_file_as_it_is_now(make_runner):
    runner = make_runner(env={"PIGEON_WORKERS": "3"}, workers=2)
    assert run(PIGEON, "config get workers", runner)[1] == "2\n"
    assert run(PIGEON, "config get workers", runner, **runner.env)[1] == "3\n"
    runner.reconfigure(runner_id="attic")
    _, printed, note = run(PIGEON, "config get runner_id", runner, **runner.env)
    assert (printed, "Waiting for a restart" in note) == ("attic\n", True)
    runner.reconfigure(judge="strict")
    code, printed, fault = run(PIGEON, "config get runner_id", runner, **runner.env)
    assert (code, printed, "judge" in fault) == (78, "", True)


def test_a_setting_is_read_while_the_runner_hangs(make_runner):
    runner = make_runner(workers=2)
    runner.process.send_signal(signal.SIGSTOP)
    try:
        assert run(PIGEON, "config get workers --json", runner) == (0, "2\n", "")
    finally:
        runner.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    "line",
    [
        *("jobs --limit 1 --key default", "jobs -n 0", "jobs --status wrong", "show", "show --raw first extra"),
        *("approve first", "approve a b", "note --forget 7", "workspace diff", "quarantine show", "search"),
    ],
)
def test_a_line_gives_what_it_gives_through_typer(stopped, line):
    assert run(PIGEON, line, stopped) == run(THROUGH_TYPER, line, stopped)


@pytest.mark.parametrize(("words", "target"), QUICK_COMMANDS.items())
def test_both_tables_name_the_same_function(words, target):
    command = load_command(words[0])
    command = command.commands[words[1]] if words[1:] else command
    module, _, name = target.partition(":")
    assert inspect.unwrap(command.callback) is getattr(import_module(f"homing_pigeon.cli.{module}"), name)


def test_a_note_of_one_word_is_kept_whole(running):
    run(PIGEON, "note attic", running)
    assert '"text": "attic"' in run(PIGEON, "note --json", running)[1]


def test_a_stopped_box_is_found_where_the_environment_now_puts_it(stopped, tmp_path):
    code, _, fault = run(PIGEON, "jobs", stopped, PIGEON_BASE_DIR=str(tmp_path))
    assert code != 0
    assert f"no runner has used {tmp_path}" in fault
