import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.store import database
from homing_pigeon.store.database import Database, StoreError
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.store.kv import KeyValueStore
from tests.support.boxes import make_box, receive_job


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    return make_box(tmp_path_factory.mktemp("ledger"))


@given(st.lists(st.sampled_from(["hold", "release", "start", "finish"]), max_size=10))
def test_job_starts_at_most_once_finishes_at_most_once_and_never_starts_after(box, moves):
    ledger, record = Ledger(box.db), receive_job(box)
    extra = {"finish": ("ok", None, 0, "{}")}
    made = [move for move in moves if getattr(ledger, move)(record, *extra.get(move, ()))]
    assert made.count("start") <= 1
    assert made.count("finish") == ("finish" in moves)
    assert "finish" not in made[:-1]
    assert ("hold", "start") not in zip(made, made[1:], strict=False)  # noqa: RUF007


def test_failed_transaction_leaves_nothing_and_announces_nothing(box):
    announced = []
    with pytest.raises(KeyError), box.db.transaction():
        KeyValueStore(box.db).set("half", 1)
        box.db.after_commit(lambda: announced.append("half"))
        raise KeyError
    with box.db.transaction(synced=False):
        box.db.after_commit(lambda: announced.append("whole"))
    assert (KeyValueStore(box.db).get("half"), announced) == (None, ["whole"])
    assert box.db.value("PRAGMA synchronous") == 2


def test_an_unsynced_write_leaves_every_later_one_synced(box):
    def is_synced():
        return box.db._connection.execute("PRAGMA synchronous").fetchone()[0] == 2

    write = "REPLACE INTO marks VALUES ('level', '1')"
    for synced_write in (lambda: box.db.execute(write), lambda: box.db.rows(f"{write} RETURNING name")):
        box.db.execute(write, synced=False)
        assert not is_synced()
        synced_write()
        assert is_synced()
    box.db.execute(write, synced=False)
    with box.db.transaction():
        box.db.execute(write, synced=False)
        assert is_synced()


def test_one_failing_action_does_not_stop_those_after_it(box):
    done = []
    with pytest.raises(ZeroDivisionError), box.db.transaction():
        for action in (lambda: done.append(1), lambda: 1 / 0, lambda: done.append(2)):
            box.db.after_commit(action)
    assert done == [1, 2]


def test_migrations_run_forward_and_are_all_or_nothing(tmp_path, monkeypatch):
    (steps := tmp_path / "steps").mkdir()
    monkeypatch.setattr(database, "MIGRATIONS", steps)
    (steps / "0001_a.sql").write_text("CREATE TABLE a (x);\nINSERT INTO a VALUES (1);\n")
    Database(tmp_path).close()
    (steps / "0002_b.sql").write_text("ALTER TABLE a ADD y DEFAULT 2;\nNONSENSE;\n")
    with pytest.raises(sqlite3.OperationalError):
        Database(tmp_path)
    (steps / "0002_b.sql").write_text("ALTER TABLE a ADD y DEFAULT 2;\n")
    assert tuple(Database(tmp_path).row("SELECT * FROM a")) == (1, 2)


def test_database_from_a_later_release_is_left_alone(tmp_path):
    Database(tmp_path).execute("PRAGMA user_version = 9999")
    with pytest.raises(StoreError, match="newer"):
        Database(tmp_path)
