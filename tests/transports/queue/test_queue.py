import time

import pytest

from homing_pigeon.errors import ConfigError, Unavailable
from homing_pigeon.protocol.framing import join_text
from homing_pigeon.transports.interface import TransportError, Undeliverable
from tests.support.boxes import wait_for
from tests.support.http_queue import ENV, TOKEN, HttpQueue
from tests.support.transports import JOB, Ends

(VARIABLE,) = ENV


@pytest.fixture
def queue(monkeypatch):
    monkeypatch.setenv(VARIABLE, f" {TOKEN}\r\n")
    with HttpQueue() as queue:
        yield queue


@pytest.fixture
def ends(queue, tmp_path):
    with Ends(tmp_path, max_job_bytes=10_000, **queue.settings) as ends:
        yield ends


def test_a_backlog_is_taken_in_order_without_waiting_for_the_next_poll(queue, ends):
    queue.jobs = {f"m {number}?": join_text(JOB, str(number)) for number in range(20)}
    ends.transport.drain(ends, consume=True)
    assert [message.bodies[0] for message in ends.accepted] == [str(number) for number in range(20)]
    assert not queue.jobs
    assert queue.requests[0] == "GET /q/jobs?max=8"


def test_what_was_not_recorded_is_not_acknowledged(queue, ends):
    ends.channel().post(JOB, "text")
    ends.fault = Unavailable("the disk is full")
    with pytest.raises(Unavailable, match="disk"):
        ends.transport.drain(ends, consume=True)
    assert len(queue.jobs) == 1


def test_looking_and_checking_acknowledge_nothing(queue, ends):
    ends.channel().post(JOB, "text")
    ends.transport.drain(ends, consume=False)
    assert "accepts the token" in ends.transport.check()
    assert len(ends.accepted) == len(queue.jobs) == 1


def test_an_entry_without_text_does_not_block_the_rest(queue, ends):
    queue.jobs = {"a": None, "b": {"not": "text"}, "c": join_text(JOB, "text")}
    ends.transport.drain(ends, consume=True)
    assert (ends.refused, len(ends.accepted), queue.jobs) == (["unreadable"] * 2, 1, {})


def test_a_queue_that_ignores_acknowledgements_is_not_polled_in_a_spin(queue, ends):
    queue.override = 200, {"jobs": [{"id": 7, "envelope": "text"}]}
    ends.transport.drain(ends, consume=True)
    assert queue.requests == ["GET /q/jobs?max=8", "POST /q/jobs/7/ack", "GET /q/jobs?max=8"]


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        ((401, None), f"Check {VARIABLE}"),
        ((503, None), "busy or failing"),
        ((302, None, [("Location", "/elsewhere")]), "HTTP 302"),
        ((200, "a web page"), "did not answer as a queue does"),
        ((200, "x" * 500_000), "Remove the oversized message"),
    ],
)
def test_a_bad_answer_names_its_cause(queue, ends, answer, advice):
    queue.override = answer
    with pytest.raises(TransportError, match=advice) as raised:
        ends.transport.drain(ends, consume=True)
    assert TOKEN not in str(raised.value)
    assert len(queue.requests) == 1


def test_a_sender_waits_out_a_passing_failure(queue, ends):
    queue.results.append(join_text(JOB.reply, "first"))
    replies = ends.channel().replies(JOB.reply, 0.1)
    assert next(replies) == "first"
    queue.override = 503, None
    assert not list(replies)
    with pytest.raises(TransportError):  # but a queue that never answered is reported at once
        next(ends.channel().replies(JOB.reply, 30))


def test_a_result_past_the_limit_is_undeliverable(queue, ends):
    ends.channel().post(JOB, "text")
    ends.transport.drain(ends, consume=True)
    queue.max_result_bytes = 100
    with pytest.raises(Undeliverable):
        ends.reply("x" * 100)


@pytest.mark.parametrize("url", ["", "http://queue.invalid", "http://localhost.invalid", "https://me:pw@queue.invalid"])
def test_a_url_that_would_expose_the_token_stops_the_start(queue, tmp_path, url):
    with pytest.raises(ConfigError, match="must be an https"):
        Ends(tmp_path, transports=["queues"], transport_queues={"url": url})


@pytest.mark.parametrize("token", ["", "two\nlines"])
def test_a_missing_or_broken_token_stops_the_start(queue, tmp_path, monkeypatch, token):
    monkeypatch.setenv(VARIABLE, token)
    with pytest.raises(ConfigError, match=VARIABLE):
        Ends(tmp_path, **queue.settings)


def test_a_token_in_the_config_beats_the_variable(queue, tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, "another")
    with Ends(tmp_path, transports=["queues"], transport_queues={"url": queue.url, "token": TOKEN}) as ends:
        assert "accepts the token" in ends.transport.check()


def test_only_a_queue_that_offers_long_polling_is_asked_to_wait_and_never_in_a_spin(queue, ends):
    ends.start()
    wait_for(lambda: len(queue.requests) > 1, "a second poll")
    assert set(queue.requests) == {"GET /q/jobs?max=8"}
    queue.override = 200, {"jobs": [], "results": [], "max_wait": 600, "last": 4}  # but it answers at once
    wait_for(lambda: "GET /q/jobs?max=8&wait=25" in queue.requests, "a long poll")
    before, began = len(queue.requests), time.monotonic()
    assert not list(ends.channel().replies(JOB.reply, 0.3))
    assert any("after=4&wait=" in request for request in queue.requests)
    assert len(queue.requests) - before < 10 + time.monotonic() - began
