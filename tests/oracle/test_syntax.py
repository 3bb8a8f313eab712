import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from homing_pigeon.oracle.judge import judge
from homing_pigeon.oracle.opinion import form_opinion
from homing_pigeon.oracle.repair import repair
from homing_pigeon.oracle.syntax.arithmetic import Calculator
from homing_pigeon.oracle.syntax.parser import parse
from tests.support import corpus
from tests.support.environments import program, sandbox_environment

JOBS = [job for path in sorted(corpus.FOLDER.iterdir()) for _, job, _ in corpus.cases(path)]
PIECES = [*"\"'`$(){}[]<>|&;#\\\n\r\0*~=-", "$(", "${", "((", "<<E\n", "fi", "do", "''", "9" * 30, "\ud800", " / ", "é"]


@st.composite
def damaged_jobs(draw):
    job = draw(st.sampled_from(JOBS))
    text = job.script.decode()
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(st.sampled_from(PIECES)) + text[at + draw(st.integers(0, 6)) :]
    return type(job)(job.interpreter, text.encode(errors="surrogatepass"), job.args)


@pytest.mark.needs("dash", "bash")
@pytest.mark.parametrize("shell", ["dash", "bash"])
def test_the_parser_accepts_what_the_real_shell_accepts(shell):
    for job in JOBS:
        if job.file_name == "script" and job.interpreter != ("pwsh",):
            real = subprocess.run([shell, "-n"], input=job.script, capture_output=True, check=False)
            assert (parse(job.script.decode(), shell == "bash").error is None) == (real.returncode == 0), job.script


@pytest.mark.needs("bash")
def test_arithmetic_agrees_with_bash():
    sums = ["1+2*3", "-7/2", "-7%3", "2**10", "1<<63", "010+0x10", "1<2==1", "!0&&3|4", "1?2:3", "(1+2)*-3", "~5^1"]
    real = subprocess.check_output(["bash", "-c", "echo " + " ".join(f"$(({each}))" for each in sums)], text=True)
    assert [str(Calculator(str, print, bash=True).evaluate(each)) for each in sums] == real.split()


def test_lines_before_a_syntax_error_are_kept():
    script = parse("a\nb; fi\nc", bash=False)
    assert ([command.words for command in script.body.commands], script.error.problem) == (
        [["a"]],
        "`fi` is unexpected",
    )


@settings(max_examples=300)
@given(damaged_jobs())
def test_damaged_scripts_get_an_answer(job):
    environment = sandbox_environment()
    assert all(len(objection) < 200 for objection in judge(job, environment))
    assert 0 < len(form_opinion([job], environment).note.encode().decode()) <= 500
    repaired = repair(program(job.script.decode(errors="replace"), ["/absent/bash"]), environment)
    assert repaired is None or repaired.program.interpreter in (("bash",), ("sh",))
