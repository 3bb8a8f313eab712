"""An assistant mends a real project through the official MCP client, and the owner applies its work."""

import subprocess
import sys
import tarfile

import pytest

from tests.support.mcp_host import connected, over_stdio
from tests.support.runners import SANDBOX

pytestmark = pytest.mark.needs("bwrap")

PROJECT = "idna==3.10"
RIGHT, WRONG = "if len(label) > 63:", "if len(label) >= 63:"
TESTS = "python3 -B -m unittest tests.test_idna"


@pytest.fixture
def project(tmp_path):
    """The source package of a library for domain names, with a bug planted in it."""
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary", "idna", PROJECT]
    subprocess.run(download, cwd=tmp_path, check=True)
    (archive,) = tmp_path.glob("*.tar.gz")
    with tarfile.open(archive) as source:
        for member in filter(tarfile.TarInfo.isfile, source):
            assert ".." not in member.name
            path = tmp_path / "project" / member.name.partition("/")[2].lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source.extractfile(member).read())
    return tmp_path / "project"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_find_a_bug_mend_it_undo_redo_and_apply(make_runner, project):
    sound, core = contents(project), project / "idna" / "core.py"
    core.write_text(core.read_text().replace(RIGHT, WRONG))
    planted = contents(project)
    folder = {"path": str(project), "writable": True, "review": True}
    runner, here = make_runner(security=SANDBOX, folders={"idna": folder}), {"workspace": "idna"}

    with connected(over_stdio(runner.config_file)) as host:

        def tests_pass():
            return host.call("run_script", **here, script=TESTS)["exit_code"] == 0

        assert "idna" in host.text("box_info")
        assert "tests/test_idna.py" in host.text("list_files", **here, glob="test_*.py")
        failure = host.call("run_script", **here, script=TESTS)
        assert "FAIL: test_valid_label_length" in failure["stderr"]

        found = host.text("search_files", **here, pattern=r"def valid_label_length\(", glob="*.py")
        path, line, _ = found.split(":", 2)
        assert WRONG in host.text("read_file", **here, path=path, offset=int(line), limit=5)
        edit = host.call("edit_file", **here, path=path, old=WRONG, new=RIGHT)
        assert tests_pass()
        assert f"-    {WRONG}\n+    {RIGHT}\n" in host.text("show_changes", **here, job_id=edit["job_id"])

        undo = host.call("undo", **here, job_id=edit["job_id"])
        assert not tests_pass()
        assert RIGHT not in host.text("show_changes", **here)
        host.call("undo", **here, job_id=undo["job_id"])
        assert tests_pass()
        assert f"+    {RIGHT}\n" in host.text("show_changes", **here)

    assert contents(project) == planted != sound
    assert f"+    {RIGHT}\n" in runner.owner("workspace", "diff", "idna").stdout
    applied = runner.owner("workspace", "apply", "idna", "--yes")
    assert applied.returncode == 0, applied.stderr
    assert contents(project) == sound
