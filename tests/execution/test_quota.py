"""Size limits hold however the bytes arrive and wherever they are put."""

import os
import subprocess
import sys

import pytest

from homing_pigeon.sender import inline_file
from homing_pigeon.workspaces.trees import remove_tree
from tests.support.runners import SANDBOX, Runner

DEEP = "import os\nfor _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)\nopen('f', 'wb').write(bytes(600_000))"


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    security = SANDBOX | {"confinement": {"max_tmp_bytes": 300_000}}
    limits = {"max_workspace_bytes": 400_000, "remediation_sample_sec": 0.2}
    running = Runner(tmp_path_factory.mktemp("box"), security=security, **limits).start()
    yield running
    running.stop()


def test_an_ordinary_user_measures_and_removes_locked_folders(tmp_path):
    script = """
import os, pathlib
from homing_pigeon.workspaces.trees import remove_tree, tree_bytes
if os.geteuid() == 0: os.setuid(65534)
os.makedirs("tree/a/b"); open("tree/a/b/f", "wb").write(bytes(10**6))
os.mkdir("kept"); open("kept/f", "wb").write(bytes(10**6)); os.symlink("../kept", "tree/link")
for folder, mode in (("tree/a/b", 0o400), ("tree/a", 0), ("tree", 0)): os.chmod(folder, mode)
print(tree_bytes(pathlib.Path("tree")) // 10**6, os.stat("tree").st_mode & 0o777)
remove_tree(pathlib.Path("tree")); print(os.listdir())
"""
    tmp_path.chmod(0o777)
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "1 0\n['kept']\n"
    assert (tmp_path / "kept" / "f").exists()


def test_removing_a_flat_folder_follows_no_link(tmp_path):
    for name in ("kept", "flat"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "f").touch()
    (tmp_path / "flat" / "link").symlink_to("../kept")
    (tmp_path / "swapped").symlink_to("kept")
    remove_tree(tmp_path / "flat")
    remove_tree(tmp_path / "swapped")
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "kept", tmp_path / "kept" / "f"]


@pytest.mark.needs("bwrap")
def test_a_path_too_long_to_name_is_counted(runner):
    assert "max_workspace_bytes" in runner.run(DEEP, interpreter=["python3"], workspace="deep")["reason"]


@pytest.mark.needs("bwrap")
def test_sent_files_count_and_a_refused_one_is_not_written(runner):
    def send(name):
        return runner.run("true", workspace="sent", files=[inline_file(name, os.urandom(250_000))])

    assert [send("one")["exit_code"], send("one")["exit_code"]] == [0, 0]
    assert "max_workspace_bytes" in send("two")["stderr"]
    assert runner.run("ls", workspace="sent")["stdout"] == "one\n"


@pytest.mark.needs("bwrap")
@pytest.mark.parametrize("folder", ["/tmp", "$HOME"])
@pytest.mark.parametrize("later_steps", [0, 40])
def test_a_runbooks_tmp_and_home_are_limited(runner, folder, later_steps):
    steps = [{"name": "fill", "run": f"head -c 350000 /dev/zero > {folder}/f"}]
    if later_steps:  # each is too short to be looked at by itself, and the last removes the evidence
        steps += [{"name": f"wait{number}", "run": "sleep 0.05"} for number in range(later_steps)]
        steps.append({"name": "tidy", "run": f"rm {folder}/f"})
    assert "max_tmp_bytes" in runner.run(None, kind="runbook", steps=steps)["reason"]


@pytest.mark.needs("bwrap")
def test_quick_jobs_cannot_each_add_to_a_workspace_that_is_far_over(runner):
    results = [runner.run(f"head -c 900000 /dev/urandom > {name}", workspace="far") for name in ("a", "b")]
    assert ["max_workspace_bytes" in result["reason"] for result in results] == [True, True]
    assert runner.run("wc -c < b; rm a b", workspace="far")["stdout"] == "0\n"
    assert runner.run("echo again > c", workspace="far")["exit_code"] == 0
