import re
import subprocess
import sys

import pytest

from homing_pigeon.cli.main import COMMANDS
from tests.support.runners import pigeon


def test_help_lists_each_command_once_with_the_everyday_ones_first():
    text = pigeon("--help").stdout
    assert sorted(re.findall(r"^  ([a-z]+)  ", text, re.M)) == sorted(COMMANDS)
    assert text.index("Every day:") < text.index("  pause ") < text.index("Set up:") < text.index("  recover ")


@pytest.mark.parametrize(("typed", "offered"), [("pa", ["pause", "page"]), ("key rev", ["revoke"])])
def test_bash_completes_with_the_script_that_is_printed_for_it(typed, offered):
    script = f"""
        eval "$(_PIGEON_COMPLETE=source_bash $0 -m homing_pigeon)"
        COMP_WORDS=(pigeon {typed}); COMP_CWORD={len(typed.split())}
        _pigeon_completion "$0"$'\\n-m\\nhoming_pigeon'; echo "${{COMPREPLY[@]}}"
    """
    done = subprocess.run(["bash", "-c", script, sys.executable], capture_output=True, text=True, check=True)
    assert done.stdout.split() == offered
