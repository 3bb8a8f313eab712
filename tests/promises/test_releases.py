"""What each release offered still exists, and what it stored still opens, whole."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from homing_pigeon.store.database import Database
from tests.promises.freeze import RELEASES, runner_for
from tests.promises.surface import surface
from tests.support import wire

FROZEN = sorted(RELEASES.iterdir())


@pytest.fixture(params=FROZEN, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def upgraded(release, tmp_path):
    runner = runner_for(tmp_path, json.loads((release / "config.json").read_text()))
    shutil.copytree(release / "state", runner.state)
    yield runner
    runner.stop()


def test_public_surface_has_lost_nothing(release, tmp_path):
    assert set((release / "surface.txt").read_text().splitlines()) - surface(tmp_path) == set()


def test_every_stored_row_survives_the_migrations(upgraded):
    with closing(sqlite3.connect(upgraded.state / "pigeon.db")) as old:
        before = {}
        for (table,) in old.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            columns = ", ".join(f'"{column[1]}"' for column in old.execute(f'PRAGMA table_info("{table}")'))
            before[select] = set(old.execute(select := f'SELECT {columns} FROM "{table}"'))
    with closing(Database(upgraded.state)) as db:
        assert [select for select, rows in before.items() if not rows <= set(map(tuple, db.rows(select)))] == []


def test_runner_takes_up_where_that_release_left_off(upgraded):
    client = upgraded.start().client
    assert client.wait("started", 30).members["interrupted"] is True
    assert client.wait("queued", 30).stdout == "later\n"
    assert upgraded.owner("approve", "held").returncode == 0
    assert client.wait("held", 30).ok
    assert client.run("cat note", workspace="desk").stdout == "kept\n"
    assert client.query("finished", [{"op": "tail"}])["answers"][0]["lines"] == ["kept"]
    assert "next.sh" in upgraded.owner("quarantine", "show", "remediated").stdout
    assert "attic" in upgraded.owner("search", "loft").stdout

    shown = json.loads(upgraded.owner("show", "finished", "--json").stdout)
    assert shown["opening"]["matches"] is True
    assert wire.reply(upgraded, wire.post(upgraded, shown["request"])) == shown["result"]


def test_result_that_the_release_stored_is_narrowed_like_a_new_one(upgraded):
    request = json.loads(upgraded.owner("show", "finished", "--json").stdout)["request"]
    upgraded.reconfigure(max_result_view="summary")
    again = wire.reply(upgraded.start(), wire.post(upgraded, request))
    assert (again["view"], again["stdout_bytes"], "kept" in json.dumps(again)) == ("summary", 5, False)


@pytest.mark.parametrize("release", FROZEN[1:], ids=lambda release: release.name)  # 1.0.0 recorded no changes
def test_change_that_the_release_recorded_can_be_undone(upgraded):
    client = upgraded.start().client
    assert "+kept" in client.run(kind="show_changes", workspace="desk", target_job_id="finished").stdout
    assert client.run(kind="undo", workspace="desk", target_job_id="finished").ok
    assert client.run("ls", workspace="desk").stdout == ""
