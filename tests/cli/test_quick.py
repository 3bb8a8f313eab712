"""Commands that only read: they import little, and behave as they do through typer."""

import inspect
import os
import re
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
    runner.run("echo hello", job_id="first")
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
    "line", ["jobs", "jobs -n 3 --status ok --json", "show first", "health", "key list", "grant list"]
)
def test_beside_a_runner_no_slow_library_is_imported(running, line):
    assert slow_imports(line, running) == set()


@pytest.mark.parametrize("line", ["jobs", "show first", "oracle"])
def test_on_a_stopped_box_typer_is_not_imported_nor_pydantic_unless_the_settings_are_read(stopped, line):
    assert slow_imports(line, stopped) <= ({"pydantic", "cryptography", "re2"} if line == "show first" else set())


def test_reading_a_setting_imports_pydantic_alone(running):
    assert slow_imports("config get workers", running) == {"pydantic"}


@pytest.mark.parametrize(
    "line", ["jobs --limit 1 --key default", "jobs -n 0", "jobs --status wrong", "show", "show --raw first extra"]
)
def test_a_line_gives_what_it_gives_through_typer(stopped, line):
    assert run(PIGEON, line, stopped) == run(THROUGH_TYPER, line, stopped)


@pytest.mark.parametrize(("words", "target"), QUICK_COMMANDS.items())
def test_both_tables_name_the_same_function(words, target):
    command = load_command(words[0])
    command = command.commands[words[1]] if words[1:] else command
    module, _, name = target.partition(":")
    assert inspect.unwrap(command.callback) is getattr(import_module(f"homing_pigeon.cli.{module}"), name)


def test_a_stopped_box_is_found_where_the_environment_now_puts_it(stopped, tmp_path):
    code, _, fault = run(PIGEON, "jobs", stopped, PIGEON_BASE_DIR=str(tmp_path))
    assert code != 0
    assert f"no runner has used {tmp_path}" in fault
