"""Windows' rules for names and commands, as far as any system can check them."""

import codecs
from pathlib import Path

import pytest

from homing_pigeon.execution.backends.windows_commands import check_arguments, windows_argv, windows_script
from homing_pigeon.execution.environment import Program
from homing_pigeon.execution.process import LaunchError
from homing_pigeon.system.names import windows_name_fault


@pytest.mark.parametrize(
    "name",
    [
        r"..\up",
        "C:",
        "c:file",
        "a:stream",
        "a::$DATA",
        "a.",
        "a ",
        "...",
        "a*",
        "a?",
        'a"',
        "a<",
        "a|",
        "a\n",
        "NUL",
        "con",
        "Aux.txt",
        "nul .tar.gz",
        "COM1",
        "lpt9.x",
        "com¹",
        "CONIN$",
        "conout$.a",
    ],
)
def test_a_name_that_windows_reads_in_another_way_has_a_fault(name):
    assert windows_name_fault(name)


@pytest.mark.parametrize("name", ["a.txt", ".env", "console", "null.txt", "com10", "a.con", "a b", "é", "a~", "[id]"])
def test_an_ordinary_name_has_none(name):
    assert windows_name_fault(name) is None


def test_a_bare_shell_gets_the_options_that_run_a_file_and_the_senders_own_options_stand():
    argv = windows_argv(Program(("PowerShell.exe",), b"", ("a",)), Path("job"))
    assert argv[-3:] == ["-File", str(Path("job/script.ps1")), "a"] and "-NoProfile" in argv
    assert windows_argv(Program(("pwsh", "-File"), b""), Path("job")) == ["pwsh", "-File", str(Path("job/script.ps1"))]


def test_only_windows_powershell_gets_a_byte_order_mark_and_only_one():
    text = "é".encode()
    assert windows_script(Program(("powershell",), text)) == codecs.BOM_UTF8 + text
    assert windows_script(Program(("powershell",), codecs.BOM_UTF8 + text)) == codecs.BOM_UTF8 + text
    assert windows_script(Program(("powershell",), "é".encode("utf-16"))) == "é".encode("utf-16")
    assert windows_script(Program(("python",), text)) == text


@pytest.mark.parametrize("program", [r"C:\Windows\CMD.exe", "npm.cmd", "x.BAT"])
@pytest.mark.parametrize("argument", ["a&b", '"', "%PATH%", "a|b", "a\nb"])
def test_an_argument_that_cmd_would_act_on_is_refused(program, argument):
    check_arguments("python.exe", [argument])
    with pytest.raises(LaunchError, match="cmd would act"):
        check_arguments(program, ["plain words", argument])
