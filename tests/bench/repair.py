"""Whether scripts that repair gives to `sh` behave as they do under bash: python -m tests.bench.repair PATH...

A PATH is a folder of `*.tests` scripts, as BusyBox has, or a Go file whose test cases start with a quoted script.
Each script that would be repaired runs in bubblewrap under bash, dash and BusyBox, and the output and exit codes are
compared. One that the judge objects to, or that sleeps or signals, is never run. RELEASED names a folder with 1.0.0's
package, whose repair then chooses the scripts.
"""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from homing_pigeon.execution.environment import Mount
from homing_pigeon.oracle.judge import judge
from homing_pigeon.oracle.repair import repair
from tests.support.environments import ENV, program, really_run, sandbox_environment

GO_CASE = re.compile(r'\{\s*("(?:[^"\\\n]|\\.)*"|`[^`]*`),')
NEVER_RUN = re.compile(r"\b(sleep|kill|yes|while (true|:)|until false|mkfifo)\b|THIS_SH|\$0|\x00")
RELEASED_CHOICE = """
import json, sys
from homing_pigeon.oracle.syntax.portability import is_portable
print(json.dumps([script for script in json.load(sys.stdin) if is_portable(script, (), json.loads(sys.argv[1]))]))
"""


def scripts(path):
    if path.is_dir():
        yield from (file.read_text(errors="replace") for file in sorted(path.rglob("*.tests")))
        return
    for (quoted,) in (match.groups() for match in GO_CASE.finditer(path.read_text())):
        with suppress(SyntaxError):
            yield quoted[1:-1] if quoted[0] == "`" else ast.literal_eval(quoted)


def repaired(every):
    if released := os.environ.get("RELEASED"):
        command = [sys.executable, "-c", RELEASED_CHOICE, json.dumps(ENV)]
        env = os.environ | {"PYTHONPATH": released}
        return json.loads(subprocess.check_output(command, input=json.dumps(every), text=True, env=env))
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy("/bin/sh", folder)
        full = sandbox_environment(env={"PATH": "/only"})
        without_bash = replace(full, mounts=(*full.mounts, Mount("/only", Path(folder))))
        return [script for script in every if repair(program(script, ["bash"]), without_bash)]


def behaviour(script, shell):
    with tempfile.TemporaryDirectory() as folder:
        ran = really_run(program(script, shell), sandbox_environment(Path(folder)))
    return ran.stdout, ran.returncode


if __name__ == "__main__":
    found = dict.fromkeys(script for path in sys.argv[1:] for script in scripts(Path(path)))
    harmless = [
        each for each in found if not NEVER_RUN.search(each) and not judge(program(each), sandbox_environment())
    ]
    chosen, different = repaired(harmless), 0
    for script in chosen:
        results = [behaviour(script, shell) for shell in (["bash"], ["dash"], ["busybox", "sh"])]
        if len(set(results)) > 1:
            different += 1
            print(repr(script[:300]), [(output[-60:], code) for output, code in results])
    print(f"{len(harmless)} scripts, {len(chosen)} repaired, {different} behaved differently")
