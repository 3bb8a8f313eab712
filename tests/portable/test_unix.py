"""The code for macOS and the BSDs, as far as Linux can run it too."""

import os
import stat
import sys
from contextlib import closing

from homing_pigeon.system import disk, local_socket
from tests.support.portable import ends_soon


def test_a_background_process_with_no_mark_ends_with_its_group(box):
    result = box.run("(trap '' TERM; exec env -i sleep 100) & sleep 0.2; echo $!", interpreter=["sh"])
    assert result["exit_code"] == 0 and ends_soon(int(result["stdout"]), 1)


def test_a_socket_in_a_deep_folder_works_without_proc(tmp_path, monkeypatch):
    (folder := tmp_path / ("long" * 30)).mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        listener = local_socket.LocalListener(folder / "control.sock")
        client = local_socket.connect(folder / "control.sock", 5)
    with closing(listener), client, listener.accept() as served:
        assert local_socket.peer_pid(served) == os.getpid()
    assert stat.S_IMODE((folder / "control.sock").stat().st_mode) == 0o600


def test_a_mode_is_set_without_proc_and_never_through_a_link(tmp_path, monkeypatch):
    (tmp_path / "file").touch(0o600)
    (tmp_path / "link").symlink_to("file")
    folder = os.open(tmp_path, os.O_RDONLY)
    monkeypatch.setattr(sys, "platform", "darwin")
    disk.set_mode(folder, "file", 0o640)
    disk.set_mode(folder, "link", 0o777)
    os.close(folder)
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o640
