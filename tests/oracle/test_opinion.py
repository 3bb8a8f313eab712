import subprocess
import sys
from pathlib import Path

import pytest

from homing_pigeon.execution.environment import JobEnvironment, Mount
from homing_pigeon.oracle.opinion import form_opinion
from tests.support import corpus
from tests.support.environments import ENV, program, sandbox_environment


def opinion(script, interpreter=("sh",), **environment):
    return form_opinion([program(script, interpreter)], sandbox_environment(**environment))


@pytest.mark.needs("bwrap", "dash", "bash", "git", "curl", "/usr/bin/python3")
@pytest.mark.parametrize(("part", "least"), [("tuning.txt", 0.95), ("held_out.txt", 0.9)])
def test_opinions_match_real_exit_codes(part, least, tmp_path):
    results = corpus.outcomes(corpus.FOLDER / part, tmp_path)
    assert 0.3 < sum(result.exit_code == 0 for result in results) / len(results) < 0.7
    assert sum(result.right for result in results) >= least * len(results), [r for r in results if not r.right]


@pytest.mark.needs("dash", "/usr/bin/python3")
@pytest.mark.parametrize(
    ("script", "cause", "subject", "advice"),
    [
        ("true\nabsent-tool", "absent_tool", "absent-tool", "Line 2: The command `absent-tool`"),
        ("command -v absent-tool || exit 1", "absent_tool", "absent-tool", "PATH"),
        ("d=in; cat $d/a.csv", "absent_file", "in/a.csv", "`files`"),
        ("python3 -c 'import absent_module.x'", "absent_module", "absent_module", "standard library"),
        ("a=(1)", "bashism", "an array", '["bash"]'),
        ("set -e\r\n", "windows_line_ends", "", "LF"),
        ("\ufeffls", "windows_line_ends", "", "byte-order mark"),
        ("Get-Process", "windows_script", "Get-Process", "POSIX"),
        ("import os\nprint(1)", "wrong_language", "", '["python3"]'),
        ("set -u; echo $NAME", "unset_variable", "NAME", "`env`"),
        ("touch /usr/x", "read_only", "/usr/x", "/tmp"),
        ("while :; do sleep 1; done", "endless_loop", "", "time out"),
    ],
)
def test_the_note_says_what_to_change(script, cause, subject, advice):
    formed = opinion(script, ["dash"])
    assert (formed.verdict, formed.cause, formed.subject) == ("likely_failure", cause, subject)
    assert advice in formed.note


def test_steps_share_files_but_not_variables():
    steps = [program("echo a > f; X=1"), program("cat f"), program("set -u; echo $X"), program("absent-tool")]
    formed = form_opinion(steps, sandbox_environment())
    assert (formed.cause, formed.note[:7]) == ("unset_variable", "Step 3:")


@pytest.mark.needs("curl")
@pytest.mark.parametrize(
    ("network", "hosts", "cause"),
    [
        ("none", (), "no_network"),
        ("allow-list", ("other.test",), "no_network"),
        ("allow-list", ("files.test",), ""),
        ("open", (), ""),
    ],
)
def test_the_network_is_the_jobs_own(network, hosts, cause):
    assert opinion("curl https://files.test/a", network=network, allowed_hosts=hosts).cause == cause


@pytest.mark.parametrize(
    ("listed", "cause"), [("", ""), ("# none yet", ""), ("absent-package", "no_network"), ("$RANDOM", "no_network")]
)
def test_pip_needs_no_network_for_a_list_of_nothing(listed, cause):
    script = f'mkdir bin; cp /bin/true bin/pip; echo "{listed}" > r.txt; bin/pip install -r r.txt'
    assert opinion(script, ["bash"], network="none").cause == cause


def test_the_files_are_the_jobs_own(tmp_path):
    (tmp_path / "here").touch()
    job = program(f"cat {tmp_path}/here")
    unconfined = JobEnvironment(ENV, str(tmp_path), (Mount("/", Path("/"), writable=True),), False, "open")
    assert form_opinion([job], unconfined).verdict == "likely_success"
    assert form_opinion([job], sandbox_environment()).verdict == "likely_failure"


def test_a_link_shows_nothing_outside_the_sandbox(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "outside").touch()
    (tmp_path / "work" / "link").symlink_to(tmp_path / "outside")
    assert opinion("cat link", work=tmp_path / "work").cause == "absent_file"


@pytest.mark.parametrize(
    "script",
    ["$(cat kept)", ". ./kept", "sh kept", "for f in t*; do $f; done", "$VALUE", "cat $VALUE", 'eval "(:) $VALUE"'],
)
def test_a_note_holds_nothing_of_the_machines(script, tmp_path):
    (tmp_path / "kept").write_text("tangerine")
    (tmp_path / "tangerine").touch()
    assert "tanger" not in repr(opinion(script, work=tmp_path, env={"VALUE": "tangerine"}))


@pytest.mark.needs("/usr/bin/python3")
def test_nothing_is_executed(tmp_path):
    write = f"open('{tmp_path}/ran', 'w')"
    for name in ("sitecustomize.py", "local.py"):
        (tmp_path / name).write_text(write)
    environment = JobEnvironment(
        ENV | {"PYTHONPATH": str(tmp_path)}, str(tmp_path), (Mount("/", Path("/"), True),), False, "open"
    )
    jobs = [program(f"import local\n{write}", ["python3"]), program(f"echo $(touch {tmp_path}/ran)")]
    assert form_opinion(jobs, environment).verdict == "likely_success"
    assert not (tmp_path / "ran").exists()


def test_abstains_on_other_languages_and_past_its_limits():
    assert opinion("BEGIN { print 1 }", ["/usr/bin/env", "tsort"]).verdict == "no_opinion"
    assert opinion("$(" * 500).verdict == "no_opinion"
    assert opinion("x=aaaaaaaa\n" + "x=$x$x\n" * 60).verdict == "no_opinion"


def test_a_shell_job_does_not_load_the_python_analysis():
    probe = """
import sys
from homing_pigeon.oracle import judge, opinion, repair
from tests.support.environments import program, sandbox_environment
judge.judge(program("date"), sandbox_environment()), opinion.form_opinion([program("date")], sandbox_environment())
print([name for name in sys.modules if name.endswith(".python") or name == "re2"])
"""
    assert subprocess.check_output([sys.executable, "-c", probe], text=True, cwd=Path(__file__).parents[2]) == "[]\n"
