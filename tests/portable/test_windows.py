"""What only Windows does."""

import importlib
import os
import pkgutil
import shutil
import subprocess
import sys

import psutil
import pytest
import win32file
import win32security

import homing_pigeon
from homing_pigeon.config.loading import InvalidSettings, parse_settings
from homing_pigeon.sender.pull import pull_tree
from homing_pigeon.system import fs
from homing_pigeon.system.windows.security import our_user
from homing_pigeon.transports.folder.channel import _publish
from homing_pigeon.workspaces.files import FileError, WorkspaceFiles
from homing_pigeon.workspaces.trees import remove_tree, walk
from homing_pigeon.workspaces.workdir import Workdir
from tests.support.boxes import base_config
from tests.support.portable import PORTABLE
from tests.support.runners import pigeon

ODD_PATHS = [r"..\outside", r"a\..\..\outside", "C:/outside", "C:outside", "a.txt:stream", "NUL", "d/con.txt", "a.txt."]
UNDER_WINE = "WINEPREFIX" in os.environ


def test_every_module_of_the_runner_can_be_imported():
    for module in pkgutil.walk_packages(homing_pigeon.__path__, "homing_pigeon."):
        if not any(part in module.name for part in ("__main__", ".agent", ".demo", ".examples")):
            importlib.import_module(module.name)


@pytest.mark.parametrize("path", ODD_PATHS)
def test_no_job_takes_a_path_that_windows_would_read_in_another_way(box, path):
    box.run(None, kind="write_file", workspace="odd", path="a.txt", text="plain")
    for members in (
        {"kind": "write_file", "path": path, "text": "x"},
        {"kind": "read_file", "path": path},
        {"script": "pass", "files": [{"name": path, "content_b64": "eA=="}]},
        {"script": "pass", "outputs": [path]},
        {"script": "pass", "cwd": path},
    ):
        result = box.run(members.pop("script", None), workspace="odd", **members)
        assert result["exit_code"] != 0 and "Windows" in result["stderr"], result
    (files,) = box.state.glob("workspaces/*/odd/files")
    assert os.listdir(files) == ["a.txt"] and not list(box.folder.rglob("outside"))  # noqa: PTH208


@pytest.mark.parametrize("name", [r"..\outside", "C:outside", "a.txt:stream", "a*"])
def test_the_lowest_calls_refuse_such_names_too(tmp_path, name):
    folder = fs.open(tmp_path, fs.O_DIRECTORY)
    with pytest.raises(OSError, match="Windows"):
        fs.stat(name, dir_fd=folder)
    os.close(folder)


def test_a_pull_writes_no_such_path_and_makes_no_link_to_a_drive(tmp_path):
    class Box:
        def entries(self):
            yield from ({"path": path, "type": "folder", "mode": 0o755} for path in ODD_PATHS)
            yield {"path": "link", "type": "link", "mode": 0o777, "target": r"C:\Windows"}

    report = pull_tree(Box(), tmp_path / "in/side", [], lambda *_: None)
    assert report.failed.keys() == {*ODD_PATHS, "link"}
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "in", tmp_path / "in/side"]


def test_a_short_name_does_not_stand_for_a_long_one(tmp_path):
    import win32api

    (tmp_path / "a long secret name.text").write_text("secret")
    short = os.path.basename(win32api.GetShortPathName(str(tmp_path / "a long secret name.text")))  # noqa: PTH119
    if "~" not in short:
        pytest.skip("this disk makes no short names")
    with pytest.raises(FileError, match="short form"):
        WorkspaceFiles(Workdir(tmp_path, tmp_path)).open(short)


@pytest.mark.skipif(UNDER_WINE, reason="Wine makes no junctions")
def test_a_junction_is_never_followed(tmp_path):
    outside, root = tmp_path / "outside", tmp_path / "root"
    outside.mkdir(), root.mkdir(), (outside / "secret").write_text("x")
    subprocess.run(["cmd", "/c", "mklink", "/J", root / "door", outside], check=True)
    files = WorkspaceFiles(Workdir(root, root))
    assert [(entry.path, entry.type) for entry in files.children()] == [("door", "link")]
    assert [entry.name for entry in walk(root)] == ["door"]
    for reach in (files.open, files.resolve):
        with pytest.raises(FileError):
            reach("door/secret")
    remove_tree(root)
    assert not root.exists() and (outside / "secret").exists()


def test_names_that_differ_only_in_case_get_past_no_rule(box, new_box, tmp_path):
    box.run("pass", workspace="Case")
    assert "only in case" in box.run("pass", workspace="case")["stderr"]
    (tmp_path / "own").mkdir()
    strict = new_box(
        key_policies={"default": {}},
        folders={"own": {"path": str(tmp_path / "own"), "writable": True}},
        protected_paths=[str(tmp_path / "own/keep.txt")],
    ).start()
    assert "protected_paths" in strict.run(None, kind="write_file", workspace="own", path="KEEP.txt", text="")["stderr"]
    for name in ("Path", "PSModulePath"):
        assert "allow_dangerous_env" in strict.run("pass", env={name: "x"})["stderr"]
    assert strict.run(None, kind="write_file", workspace="own", path="other.txt", text="")["exit_code"] == 0
    result = strict.run(f"open({str(tmp_path / 'own/keep.txt')!r}, 'w').write('x')")
    assert "confinement_escape" in str(result["remediation"])


def test_a_job_may_have_a_devices_name(box):
    assert box.run("print(1)", job_id="nul")["stdout"].strip() == "1"


def test_cmd_runs_a_script_and_takes_no_command_from_an_argument(box):
    result = box.run("echo hi %~1\r\nexit /b 5\r\n", interpreter=["cmd"], args=["a b"])
    assert (result["stdout"].strip(), result["exit_code"]) == ("hi a b", 5)
    refused = box.run("echo %1", interpreter=["cmd"], args=["a&echo injected"])
    assert refused["exit_code"] == -1 and "injected" not in refused["stdout"]


@pytest.mark.skipif(UNDER_WINE or not shutil.which("powershell"), reason="needs Windows PowerShell")
def test_windows_powershell_reads_and_writes_utf8(box):
    assert box.run('Write-Output "grüß"', interpreter=["powershell"])["stdout"].strip() == "grüß"


def test_the_default_shell_is_powershell_and_the_judge_is_refused(tmp_path):
    assert parse_settings(base_config(tmp_path, allow_no_sandbox=True)).interpreter == ["powershell"]
    with pytest.raises(InvalidSettings, match="judge: it reads neither PowerShell"):
        parse_settings(base_config(tmp_path, **PORTABLE, judge="enforce"))


def _admitted(descriptor):
    entries = descriptor.GetSecurityDescriptorDacl()
    return {win32security.ConvertSidToStringSid(entries.GetAce(n)[2]) for n in range(entries.GetAceCount())}


def test_the_control_pipe_the_config_and_the_state_are_the_owners_alone(box):
    dacl = win32security.DACL_SECURITY_INFORMATION
    name = (box.state / "control.sock").read_text()
    pipe = win32file.CreateFile(name, win32file.GENERIC_READ, 0, None, win32file.OPEN_EXISTING, 0, None)
    assert _admitted(win32security.GetKernelObjectSecurity(pipe, dacl)) == {our_user()}
    for path in (box.config_file, box.state):
        assert _admitted(win32security.GetFileSecurity(str(path), dacl)) <= {our_user(), "S-1-5-18"}
    runner = psutil.Process(box.process.pid)
    assert [each for process in (runner, *runner.children()) for each in process.net_connections()] == []


def test_a_backup_is_the_owners_alone(box, tmp_path):
    assert box.owner("backup", tmp_path / "backup").returncode == 0
    access = win32security.GetFileSecurity(str(tmp_path / "backup"), win32security.DACL_SECURITY_INFORMATION)
    assert _admitted(access) <= {our_user(), "S-1-5-18"}


def test_a_request_can_be_read_by_a_runner_that_is_another_user(tmp_path):
    _publish(tmp_path / "request", b"signed")
    (tmp_path / "plain").touch()
    dacl = win32security.DACL_SECURITY_INFORMATION
    request, plain = (win32security.GetFileSecurity(str(tmp_path / name), dacl) for name in ("request", "plain"))
    assert _admitted(request) == _admitted(plain)


def test_config_edit_takes_an_editor_by_its_path_and_keeps_the_draft_private(box, tmp_path):
    (tmp_path / "editor.py").write_text(
        "import sys, win32security as s; from tests.portable.test_windows import _admitted;"
        "print(*_admitted(s.GetFileSecurity(sys.argv[1], s.DACL_SECURITY_INFORMATION)), file=sys.stderr)"
    )
    editor = {"VISUAL": f"{sys.executable} {tmp_path / 'editor.py'}", "PYTHONPATH": os.pathsep.join(sys.path)}
    edited = pigeon("config", "edit", "--config", box.config_file, env=editor)
    assert edited.returncode == 0, edited.stderr
    assert {our_user()} <= set(edited.stderr.split()) <= {our_user(), "S-1-5-18"}


def test_service_install_says_what_to_do(box):
    assert "Task Scheduler" in box.owner("service", "install").stderr
    assert "Register-ScheduledTask" in box.owner("service", "install", "--print").stdout
