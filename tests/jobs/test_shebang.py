"""A `#!` line chooses the interpreter, within every rule that a named interpreter must meet."""

import hashlib

import pytest

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.jobs.shebang import interpreter_for
from homing_pigeon.protocol.policy import KeyPolicy
from homing_pigeon.sender import Client
from tests.support.boxes import wait_for
from tests.support.runners import Runner
from tests.support.web import Site

PYTHON = "#!/usr/bin/env python3\nprint(6 * 7)"
PIN = hashlib.sha384(PYTHON.encode()).hexdigest()


@pytest.mark.parametrize(
    ("script", "allowed", "command"),
    [
        (b"echo", None, "sh"),
        (b"#!/bin/sh\n", None, "sh"),
        (b"#!/bin/bash -eu\n", None, "/bin/bash -eu"),
        (b"\xef\xbb\xbf#! /usr/bin/env  python3\r\n", None, "python3"),
        (b"#!/usr/bin/env -S node --no-warnings\n", None, "node --no-warnings"),
        (b"#!/usr/bin/env A=1 perl\n", None, "/usr/bin/env A=1 perl"),
        (b"#!/usr/bin/env\n", None, "sh"),
        (b"#!!! careful\n", None, "sh"),
        (b"#!/bin/a\0b\n", None, "sh"),
        (b"#!/bin/bash " + b"x" * 300, None, "sh"),
        (b"\n#!/bin/bash\n", None, "sh"),
        (b"#!/usr/bin/python3\n", ["python3"], "python3"),
        (b"#!/work/python3\n", ["python3"], "/work/python3"),
        (b"#!/bin/bash\n", ["sh"], "sh"),
    ],
)
def test_the_line_is_read_as_people_write_it(script, allowed, command):
    assert " ".join(interpreter_for(script, ("sh",), KeyPolicy(allowed_interpreters=allowed))) == command


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    folder = tmp_path_factory.mktemp("box")
    policies = {
        "shell": {"allowed_interpreters": ["sh"]},
        "python": {"allowed_interpreters": ["python3"]},
        "pinned": {"allowed_script_sha384": [PIN]},
        "held": {"approval": "always"},
    }
    with Site({"/": PYTHON.encode()}, folder / "ca") as site:
        running = Runner(
            folder,
            env={"SSL_CERT_FILE": str(folder / "ca")},
            key_policies=policies,
            additional_secrets={name: new_secret() for name in policies},
            recipes={"answer": PYTHON},
            allowed_download_hosts=["127.0.0.1"],
            judge="advisory",
        )
        running.url = f"{site.url}/"
        yield running.start()
        running.stop()


def run_as(runner, key, script, **members):
    with Client.from_config(runner.config_file, key_id=key) as client:
        return client.run(script, oracle_opinion="off", **members)


def test_scripts_downloads_and_recipes_use_it_unless_an_interpreter_is_named(runner):
    results = [
        runner.run(PYTHON),
        runner.run(None, script_url=runner.url),
        runner.run(None, kind="recipe", recipe="answer"),
    ]
    assert [result["stdout"] for result in results] == ["42\n"] * 3
    assert runner.run("#!/usr/bin/env python3\necho sh", interpreter=["sh"])["stdout"] == "sh\n"


def test_it_lets_no_key_past_its_policy(runner):
    assert run_as(runner, "python", PYTHON).stdout == "42\n"
    for key, script, members in [
        ("shell", PYTHON, {}),
        ("shell", None, {"script_url": runner.url}),
        ("python", "#!/usr/bin/python3 -cprint(42)\n", {}),
        ("python", "#!\necho 42", {}),
    ]:
        assert "allowed_interpreters" in run_as(runner, key, script, **members).stderr
    assert run_as(runner, "pinned", PYTHON).exit_code == 2  # sh's syntax error


def test_the_judge_reads_the_script_in_that_language(runner):
    # The job is never approved, so this text is never run.
    script = "#!/usr/bin/env python3\nimport shutil, sys\nif sys.argv[1:]:\n    shutil.rmtree('/usr')\n"
    with Client.from_config(runner.config_file, key_id="held") as client:
        job_id = client.submit(script)
    card = wait_for(lambda: runner.owner("approve", job_id, "--show").stdout)
    assert ("Runs: python3 script.py" in card, "The judge objects" in card) == (True, True)


def test_a_pinned_download_that_chooses_its_interpreter_is_shown_again(runner):
    with Client.from_config(runner.config_file, key_id="held") as client:
        job_id = client.submit(None, script_url=runner.url, script_sha384=PIN)
        for sign in ("Interpreter: sh", "Interpreter: python3"):
            wait_for(lambda sign=sign: sign in runner.owner("approve", job_id, "--show").stdout)
            assert runner.owner("approve", job_id).returncode == 0
        assert client.wait(job_id, 30).stdout == "42\n"
