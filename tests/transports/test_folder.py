import os
from contextlib import closing
from types import SimpleNamespace

from homing_pigeon.atomic import staged_path
from homing_pigeon.transports.folder import transport as folder_transport
from homing_pigeon.transports.registry import open_transport
from tests.support.boxes import make_box


def test_inbox_exists_before_any_thread_has_run(tmp_path):
    box = make_box(tmp_path)
    with closing(box.db), closing(open_transport("file", box.settings, box.db, box.events)):
        assert (tmp_path / "state" / "inbox").is_dir()


def test_half_written_request_of_a_killed_sender_is_cleared_but_not_one_under_way(tmp_path):
    box, inbox = make_box(tmp_path), tmp_path / "state" / "inbox"
    with closing(box.db), closing(open_transport("file", box.settings, box.db, box.events)) as transport:
        abandoned, under_way = (staged_path(inbox / "job.txt") for _ in range(2))
        abandoned.touch()
        under_way.touch()
        os.utime(abandoned, (0, 0))
        transport.drain(None, consume=True)
    assert set(inbox.iterdir()) == {under_way, inbox / "done"}


def test_every_request_is_handed_over_and_only_so_many_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_transport, "MAX_DONE_FILES", 3)
    box, inbox, accepted = make_box(tmp_path), tmp_path / "state" / "inbox", []
    with closing(box.db), closing(open_transport("file", box.settings, box.db, box.events)) as transport:
        for number in range(10):
            (request := inbox / f"{number}.txt").write_text(f"request {number}\n\nits body")
            os.utime(request, (number, number))
        transport.drain(SimpleNamespace(accept=accepted.append), consume=True)
    assert [message.subject for message in accepted] == [f"request {number}" for number in range(10)]
    assert [path.name for path in inbox.iterdir()] == ["done"]
    assert len(list((inbox / "done").iterdir())) == 3
