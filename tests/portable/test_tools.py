"""The MCP tools, transfers, the console and backups, against a runner on the portable backend."""

import os
import stat

import pytest

from tests.support.consoles import Console
from tests.support.mcp_host import connected, over_stdio


@pytest.fixture(scope="module")
def host(box):
    with connected(over_stdio(box.config_file)) as host:
        yield host


def test_files_are_written_edited_found_and_read(host):
    host.call("write_file", workspace="w", path="src/é.txt", text="one\r\ntwo\n")
    host.call("edit_file", workspace="w", path="src/é.txt", old="two", new="three")
    assert "src/é.txt" in host.text("list_files", workspace="w", glob="*.txt")
    assert "src/é.txt" in host.text("search_files", workspace="w", pattern="thr+ee")
    assert "three" in host.text("read_file", workspace="w", path="src/é.txt")
    ran = host.call("run_script", workspace="w", cwd="src", script="print(open('é.txt', 'rb').read())")
    assert ran["stdout"].strip() == repr(b"one\r\nthree\n")


def test_whole_files_go_both_ways(host):
    host.call("send_files", workspace="whole", files=[{"name": "a.txt", "text": "sent"}])
    assert "sent" in host.text("fetch_files", workspace="whole", names=["a.txt"])


def test_a_jobs_changes_are_shown_and_undone(host):
    host.call("write_file", workspace="u", path="kept.txt", text="before\n")
    host.call("write_file", workspace="u", path="old/gone.txt", text="gone\n")
    script = (
        "import os, shutil; open('kept.txt', 'wb').write(b'after!\\n'); shutil.rmtree('old'); os.mkdir('new');"
        " open('new/locked', 'w').close(); os.chmod('new/locked', 0o444)"
    )
    job_id = host.call("run_script", workspace="u", script=script)["job_id"]
    diff = host.text("show_changes", workspace="u", job_id=job_id)
    assert "-before" in diff and "+after!" in diff and "-gone" in diff
    host.call("undo", workspace="u", job_id=job_id)
    assert "before" in host.text("read_file", workspace="u", path="kept.txt")
    assert "gone" in host.text("read_file", workspace="u", path="old/gone.txt")
    assert "new" not in host.text("list_files", workspace="u")
    host.call("delete_workspace", workspace="u")
    assert "no workspace u" in host.refusal("list_files", workspace="u")


def test_a_service_is_refused_with_its_cause(host):
    assert "services" in host.refusal("start_service", workspace="w", name="s", script="pass")


def test_a_tree_is_pushed_and_pulled_whole(box, tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    (source / "deep/er").mkdir(parents=True)
    files = {"deep/er/large": os.urandom(3_000_000), ".dot": b"\r\n\x1a\n", "locked": b"read only"}
    for name, content in files.items():
        (source / name).write_bytes(content)
    (source / "locked").chmod(stat.S_IREAD)
    assert box.client.push(source, "tree").ok
    assert box.client.push(source, "tree").changed == 0
    assert box.client.pull("tree", target).ok
    assert {name: (target / name).read_bytes() for name in files} == files
    assert not (target / "locked").stat().st_mode & stat.S_IWRITE
    assert box.client.pull("tree", target).changed == 0


def test_the_console_shows_a_job_and_its_output(box):
    job_id = box.run("print('seen' + 'here')")["job_id"]
    with Console.of(box) as console:
        console.sign_in()
        assert job_id in console.http.get(f"{console.root}/jobs").text
        assert "seenhere" in console.http.get(f"{console.root}/jobs/{job_id}").text


def test_a_backup_restores_a_workspace(box, new_box, tmp_path):
    box.run("open('saved', 'w').write('kept')", workspace="backed-up")
    assert box.owner("backup", tmp_path / "backup").returncode == 0
    other = new_box()
    restored = other.owner("restore", tmp_path / "backup", "--force")
    assert restored.returncode == 0, restored.stderr
    assert [path.read_text() for path in other.state.glob("workspaces/*/backed-up/files/saved")] == ["kept"]
