from contextlib import closing

from homing_pigeon.transports.registry import open_transport
from tests.support.boxes import make_box


def test_inbox_exists_before_any_thread_has_run(tmp_path):
    box = make_box(tmp_path)
    with closing(box.db), closing(open_transport("file", box.settings, box.db, box.events)):
        assert (tmp_path / "state" / "inbox").is_dir()
