import shutil
import subprocess
from dataclasses import replace

import pytest

from homing_pigeon.execution.environment import JobEnvironment, Mount
from homing_pigeon.oracle.opinion import form_opinion
from homing_pigeon.oracle.repair import repair
from tests.support import corpus
from tests.support.environments import program, really_run, sandbox_environment

PORTABLE = [
    "echo hi",
    'echo $(( (1 + 2) * -3 )) "$@"; absent > /dev/null 2>&1 || exit 5',
    'name=world\necho "hello $name"',
    "set -eu\nmkdir -p a\ncd a\nprintf '%s\\n' one two > f\nsort -r f | head -1",
    'for n in 1 2 3; do if [ "$n" -gt 1 ]; then echo "$n"; fi; done',
    "greet() { echo hello; }\ngreet || exit 3",
    'n=$(echo a b | wc -w)\nprintf "%s\\n" "$n"',
    "cat <<END\n${HOME%/*}\nEND\nexit 4",
    "false\necho reached",
    'set -u\nname=a\nif command -v absent; then exit 1; fi\nfor i in 1 2; do echo "$name$i"; break; done',
]
DIFFERENT = [
    "[[ a == a ]]",
    "[ a == a ]",
    "echo $RANDOM",
    "echo ${BASH_VERSION:-none}",
    "echo -e 'a'",
    "echo 'a\\nb'",
    'x=-e; echo "$x" a',
    'echo "$(cat file)"',
    "echo {a,b}",
    "echo {1..3}",
    "echo $'a'",
    "echo $[1+1]",
    "echo a=~",
    "echo $((2**3))",
    "i=1; : $((i++))",
    "a=(1)",
    "a+=b",
    "source ./x",
    "set -o pipefail",
    "read -a words",
    "ls &> log",
    "ls >& log",
    "cat <<< a",
    "cat < /dev/tcp/localhost/1",
    "ls [^a]*",
    "ls .*",
    "printf '%q' a",
    "printf '\\x41'",
    "function f { :; }",
    "f() { local a=$1; }",
    "f() { :; }; A=1 f",
    "set -e; x=$(false; pwd)",
    "f() { false; pwd; }; x=$(f)",
    "x=shopt; $x",
    "'declare' a",
    "command declare a",
    "eval ls",
    "trap : ERR",
    ": > /absent/file; ls",
    "shift; ls",
    "time ls",
    "return 1",
    "a=1 b=$a ls",
    "ls $(cat names)",
    'printf "$1"',
    "if",
    "f() { echo hi; }; unset f; f",
    "echo \\",
    "cat <<END\na\nEN\\\nD",
    "cat <<END\n${a=b}\nEND",
    "cd absent",
    "cd absent || echo $?",
    "echo a > /absent/file",
    "cat < absent",
    "command -v absent",
    "set -u; echo $absent",
    "f() { break; }; for i in 1 2; do f; done",
    "for i in 1 2; do (continue; ls); done",
    "ls 10> log",
    "env",
    "echo $((1 2))",
    'ls "$a$@"',
    "absent 2>&1",
    "printf '%5s' é",
]


@pytest.fixture
def only(tmp_path):
    """A machine with these programs and no others."""

    def environment(*names):
        (tmp_path / "bin").mkdir()
        for name in names:
            (tmp_path / "bin" / name).touch(0o755)
        return JobEnvironment({"PATH": "/bin"}, "/work", (Mount("/bin", tmp_path / "bin"),), True, "none")

    return environment


@pytest.fixture
def busybox(tmp_path):
    """A real system made of BusyBox and the libraries that it loads."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "work").mkdir()
    shutil.copy(shutil.which("busybox"), tmp_path / "bin")
    for applet in set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox"}:
        (tmp_path / "bin" / applet).symlink_to("busybox")
    full = sandbox_environment(tmp_path / "work")
    kept = [mount for mount in full.mounts if mount.target not in ("/usr", "/bin", "/lib", "/lib64")]
    libraries = [
        Mount(mount.target, mount.source.resolve()) for mount in full.mounts if mount.target.startswith("/lib")
    ]
    usr_lib = [Mount("/usr/lib", mount.source / "lib") for mount in full.mounts if mount.target == "/usr"]
    return replace(full, mounts=(Mount("/bin", tmp_path / "bin"), *libraries, *usr_lib, *kept))


@pytest.mark.parametrize("script", DIFFERENT)
def test_leaves_alone_what_may_mean_something_else(script, only):
    assert repair(program(script, ["bash"]), only("sh")) is None


@pytest.mark.needs("bwrap", "busybox", "bash")
@pytest.mark.parametrize("script", PORTABLE)
def test_a_repaired_job_does_under_busybox_what_it_did_under_bash(script, busybox):
    job = program(script, ["bash", "-e"])
    assert really_run(job, busybox).returncode != 0
    assert form_opinion([job], busybox).cause == "absent_interpreter"
    repaired = repair(job, busybox).program
    assert repaired.interpreter == ("sh", "-e")
    ours, theirs = really_run(repaired, busybox), really_run(job, sandbox_environment(busybox.host_path("/work")))
    assert (ours.stdout, ours.returncode) == (theirs.stdout, theirs.returncode)


@pytest.mark.needs("bwrap", "bash")
def test_every_script_of_the_corpus_that_is_repaired_ends_alike_in_both_shells(only, tmp_path):
    without_bash, compared = only("sh"), 0
    for name, job, environment in corpus.cases(corpus.FOLDER / "held_out.txt", tmp_path):
        if job.interpreter == ("sh",) and repair(bash := replace(job, interpreter=("bash",)), without_bash):
            (tmp_path / str(compared)).mkdir()
            second = sandbox_environment(tmp_path / str(compared), environment.env, environment.staged)
            assert bool(really_run(job, environment).returncode) == bool(really_run(bash, second).returncode), name
            compared += 1
    assert compared > 5


def test_flags_that_only_bash_has_stop_the_repair(only):
    assert repair(program("ls", ["bash", "-o", "pipefail"]), only("sh")) is None


def test_values_from_outside_count(only):
    assert repair(program('echo "$1"', ["bash"], args=["a\\nb"]), only("sh")) is None


def test_an_interpreter_that_is_present_is_kept(only):
    assert repair(program("ls", ["bash"]), only("sh", "bash")) is None


def test_the_same_shell_elsewhere_comes_first(only):
    assert repair(program("[[ a ]]", ["/opt/bash", "-e"]), only("sh", "bash")).program.interpreter == ("bash", "-e")


def test_env_is_seen_through(only):
    assert repair(program("ls", ["env", "bash"]), only("sh", "env")).program.interpreter == ("sh",)


@pytest.mark.parametrize(
    ("interpreter", "script", "expected"),
    [
        (["python", "-u"], "print(1)", ("python3", "-u")),
        (["python"], "print 1", None),
        (["python"], "xrange(1)", None),
        (["python2"], "print(1)", None),
        (["python3.99"], "print(1)", None),
        (["/opt/venv/bin/python"], "import json", ("python3",)),
        (["/opt/venv/bin/python"], "import os, sys; os.system(sys.executable + ' -m pytest')", None),
        (["/opt/venv/bin/python"], "import requests", None),
        (["zsh"], "ls", None),
    ],
)
def test_other_interpreters(interpreter, script, expected, only):
    repaired = repair(program(script, interpreter), only("sh", "python3"))
    assert (repaired and repaired.program.interpreter) == expected


def test_python_is_never_given_to_a_shell(only):
    assert repair(program("print(1)", ["python"]), only("sh")) is None
