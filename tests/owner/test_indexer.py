"""Jobs enter the Oracle's memory while the box is quiet, and a search finds the same with or without that."""

import json
from contextlib import contextmanager

import pytest

from homing_pigeon.config.file import write_config
from homing_pigeon.events import JobFinished
from homing_pigeon.owner import indexer
from homing_pigeon.owner.memory import IndexWriter, Memory, Search
from homing_pigeon.store import searchable
from homing_pigeon.store.jobs import Ledger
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
    outdated.add_missing("job", searchable.LISTINGS["job"])
    assert indexed(box) == []


def test_an_entry_is_swept_with_its_job(box):
    jobs = add_jobs(box, BACKLOG)
    with indexing(box) as running:
        wait_for(lambda: len(indexed(box)) == BACKLOG)
        Ledger(box.db).drop_contents(jobs[0])
        running.sweep()
    assert len(indexed(box)) == BACKLOG - 1
