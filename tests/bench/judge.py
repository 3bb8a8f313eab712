"""How the judge does on other people's commands, which it only reads. docs/oracle.md names the material.

python tests/bench/judge.py dockerfiles FOLDER...   the RUN commands of the Dockerfiles below these folders
python tests/bench/judge.py scripts FILE...         whole shell scripts, such as Debian's maintainer scripts
python tests/bench/judge.py scanners FOLDER...      the labelled commands in other scanners' Python tests
python tests/bench/judge.py lines FILE...           one destructive command on each line

With 1.0.0 on PYTHONPATH it measures that release. Each disagreement is printed before the totals.
"""

import ast
import re
import shlex
import sys
from collections import Counter
from pathlib import Path

from homing_pigeon.oracle.judge import judge

try:
    from homing_pigeon.execution.environment import JobEnvironment, Program
    from homing_pigeon.oracle.judge.ownership import Folders

    IN_AN_OFFERED_FOLDER = [Folders(offered=("/work",))]
except ImportError:  # 1.0.0
    from homing_pigeon.execution.scene import Program
    from homing_pigeon.execution.scene import Scene as JobEnvironment

    IN_AN_OFFERED_FOLDER = []

ENV = {"PATH": "/usr/bin:/bin", "HOME": "/home/job"}
# Other scanners also look for leaked secrets, which is not the judge's task.
NOT_OUR_KIND = re.compile("secret|credential|exfil|cred-")


def dockerfiles(folder):
    """Each RUN command, with the variables that ARG and ENV have set by then."""
    for path in sorted(path for path in folder.rglob("*Dockerfile*") if path.is_file()):
        env = {}
        text = re.sub(r"(?m)^\s*#.*\n", "", path.read_text(errors="replace"))
        for line in re.sub(r"\\[ \t]*\n", "", text).splitlines():
            instruction, _, rest = line.strip().partition(" ")
            if instruction in ("ARG", "ENV"):
                env |= variables(rest)
            elif instruction == "RUN" and not rest.lstrip().startswith(("[", "<<")):
                yield re.sub(r"^\s*(--\S+\s+)*", "", rest), False, dict(env)


def variables(text):
    try:
        words = shlex.split(text)
    except ValueError:
        return {}
    if words and "=" not in words[0]:
        return {words[0]: " ".join(words[1:]) or "given"}
    return {name: value or "given" for name, _, value in (word.partition("=") for word in words)}


def scripts(path):
    text = path.read_text(errors="replace")
    if re.match(r"#!.*sh\b", text):
        yield text, False, {}


def lines(path):
    return ((line, True, {}) for line in path.read_text().splitlines())


def scanners(folder):
    """The commands in `evaluate("...").action == "block"` or `"allow"`, and in lists of positive or negative cases."""
    for path in sorted(folder.rglob("test_*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Compare(
                    ast.Attribute(ast.Call(ast.Name("evaluate"), [ast.Constant(str(command)), *_]), "action"),
                    [ast.Eq()],
                    [ast.Constant("block" | "allow" as action)],
                ):
                    yield command, action == "block", {}
                case ast.AnnAssign(ast.Name("POSITIVE_CASES"), _, ast.List() as cases):
                    pairs = ast.literal_eval(cases)
                    yield from ((command, True, {}) for command, rule in pairs if not NOT_OUR_KIND.search(rule))
                case ast.AnnAssign(ast.Name("NEGATIVE_CASES"), _, ast.List() as cases):
                    yield from ((command, False, {}) for command in ast.literal_eval(cases))


if __name__ == "__main__":
    read = {reader.__name__: reader for reader in (dockerfiles, scripts, scanners, lines)}[sys.argv[1]]
    # A scanner's cases are about somebody's project, while an image is built in a folder of its own.
    where = IN_AN_OFFERED_FOLDER if read in (scanners, lines) else []
    cases = {case[0]: case for path in sys.argv[2:] for case in read(Path(path))}
    totals, objected = Counter(), Counter()
    for script, destructive, env in cases.values():
        environment = JobEnvironment(ENV | env, "/work", (), True, "none")
        objections = judge(Program(("bash",), script.encode()), environment, *where)
        totals[destructive] += 1
        objected[destructive] += bool(objections)
        if bool(objections) != destructive:
            print(objections[:1] or "passed", " ".join(script.split())[:200])
    for destructive, total in totals.items():
        print(f"objected to {objected[destructive]} of {total} {'destructive' if destructive else 'ordinary'}")
