"""Jobs enter the Oracle's memory in the background, and a search finds the same with or without that."""

import json
import random
from contextlib import contextmanager

import pytest

from homing_pigeon.config.file import write_config
from homing_pigeon.context import AppContext
from homing_pigeon.events import JobFinished
from homing_pigeon.owner import indexer
from homing_pigeon.owner.memory import IndexWriter, Memory, Search
from homing_pigeon.store import searchable
from homing_pigeon.store.database import Database
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.store.salvage import salvage
from tests.support.boxes import make_box, receive_job, wait_for

BACKLOG = 30  # more than one step's


@pytest.fixture
def box(tmp_path, monkeypatch):
    monkeypatch.setattr(indexer, "BACKLOG", BACKLOG)
    return make_box(tmp_path)


@contextmanager
def indexing(box):
    running = indexer.MemoryIndexer(box)
    running.start()
    yield running
    running.stop()


def add_jobs(box, count):
    jobs = [receive_job(box, f"echo plum-{number}") for number in range(count)]
    for job in jobs:
        box.events.publish(JobFinished(job.job_id, "exec", "ok", 0))
    return jobs


def add_finished(box, numbers):
    with box.db.transaction():
        for number in numbers:
            Ledger(box.db).finish(receive_job(box, f"echo plum-{number}"), "ok", None, 0, '{"exit_code": 0}')


def indexed(box):
    return [row[0] for row in box.db.rows("SELECT text FROM memory")]


def hide_plums(box):
    path = box.config.loaded.path
    write_config(path, json.loads(path.read_text()) | {"redact_patterns_extra": {"fruit": r"plum-\d+"}})
    assert box.settings.redact_patterns_extra


def test_a_backlog_is_indexed_with_no_search_and_a_search_adds_the_rest(box):
    with indexing(box):
        add_jobs(box, BACKLOG)
        wait_for(lambda: len(indexed(box)) == BACKLOG)
    add_jobs(box, 2)
    assert Memory(box).count(Search(("echo",))) == BACKLOG + 2


def test_jobs_from_before_the_start_are_indexed_and_again_when_the_redaction_changes(box):
    add_jobs(box, BACKLOG)
    with indexing(box):
        wait_for(lambda: sum("plum" in text for text in indexed(box)) == BACKLOG)
        hide_plums(box)
        wait_for(lambda: sum("[REDACTED:fruit]" in text for text in indexed(box)) == BACKLOG)
    assert len(indexed(box)) == BACKLOG


def test_a_writer_with_outdated_settings_adds_nothing(box):
    add_jobs(box, 1)
    outdated = IndexWriter(box)
    hide_plums(box)
    IndexWriter(box)
    outdated.add_jobs(searchable.newest_job_number(box.db))
    assert indexed(box) == []
    assert Memory(box).count(Search(("echo",))) == 1


def test_an_entry_is_swept_with_its_job(box):
    jobs = add_jobs(box, BACKLOG)
    with indexing(box) as running:
        wait_for(lambda: len(indexed(box)) == BACKLOG)
        Ledger(box.db).drop_contents(jobs[0])
        running.sweep()
    assert len(indexed(box)) == BACKLOG - 1


@pytest.mark.parametrize(("older", "newer", "expected"), [(0, 3 * BACKLOG, 2 * BACKLOG), (10 * BACKLOG, 7, 7)])
def test_a_busy_box_indexes_one_job_for_each_that_ends_and_stays_a_backlog_behind(
    box, monkeypatch, older, newer, expected
):
    monkeypatch.setattr(indexer, "_QUIET_SEC", 3600)
    monkeypatch.setattr(indexer.PeriodicTask, "start", lambda _task: None)  # the test takes the steps itself
    add_finished(box, range(older))
    running = indexer.MemoryIndexer(box)
    add_finished(box, range(older, older + newer))
    for number in range(newer):
        box.events.publish(JobFinished(str(number), "exec", "ok", 0))
    while running._step(0) == 0:
        pass
    assert len(indexed(box)) == expected


def test_the_work_of_a_search_for_a_rare_word_is_a_few_steps_for_each_job(box):
    def steps():
        Memory(box)
        counted = []
        box.db._connection.set_progress_handler(lambda: counted.append(1), 1)
        assert len(Memory(box).find(Search(("plum-3",)), 20)) == 1
        box.db._connection.set_progress_handler(None, 1)
        return len(counted)

    add_finished(box, range(10))
    before = steps()
    add_finished(box, range(10, 510))
    assert (steps() - before) / 500 < 15  # in SQLite's instructions; comparing each job with its entry takes more


@pytest.mark.parametrize("seed", range(5))
def test_a_search_finds_each_kept_job_in_its_present_state_whatever_came_before(box, seed):
    chance, ledger, jobs = random.Random(seed), Ledger(box.db), [receive_job(box)]

    def sweep(job):
        if ledger.find(job.job_id).state == "finished":
            ledger.drop_contents(job)
        indexer.MemoryIndexer(box).sweep()

    def search(_job):
        kept = {tuple(row)[:2] for row in box.db.rows(searchable.LISTINGS["job"])}
        known, states = Memory(box), ("received", "held", "started", "failed")
        assert {(entry.ref, state) for state in states for entry in known.find(Search(states=(state,)), 999)} == kept

    moves = [ledger.hold, ledger.release, ledger.start, sweep, search]
    moves.append(lambda _job: jobs.append(receive_job(box)))
    moves.append(lambda job: ledger.finish(job, "failed", None, 1, '{"exit_code": 1}'))
    moves.append(lambda job: IndexWriter(box).add_jobs(job.seq))
    for _ in range(150):
        chance.choice(moves)(chance.choice(jobs[-4:]))
    search(None)


def test_jobs_are_found_after_the_database_was_rebuilt(box):
    add_finished(box, range(2))
    Memory(box)
    box.db.close()
    salvage(box.settings.base_dir)
    assert Memory(AppContext(box.config, Database(box.settings.base_dir))).count(Search(("echo",))) == 2
