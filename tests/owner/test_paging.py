import json
import logging
import threading
import time

import pytest

from homing_pigeon import events
from homing_pigeon.config.file import editing_config
from homing_pigeon.errors import ConfigError
from homing_pigeon.jobs.approval import Approvals
from homing_pigeon.owner import notifications
from homing_pigeon.owner.channels import MOST_MESSAGES, url_channels
from homing_pigeon.owner.held_pages import BURST, HeldJobPager, without_decided_jobs
from homing_pigeon.owner.notifications import DAY_SEC, Notification, NotificationDelivery, latest_pages
from homing_pigeon.owner.pager import Pager, record_incident
from homing_pigeon.owner.triggers import PageTriggers
from homing_pigeon.transports.interface import TransportError, Undeliverable
from tests.support.boxes import make_box, wait_for
from tests.support.owner import AWS_KEY, hold_job
from tests.support.runners import pigeon
from tests.support.telegram import TOKEN, Refusal

BLOCKED = events.JobJudged("wipe", ("it wipes a disk",), blocked=True)
ESCAPED = events.Remediated("out", "confinement_escape", "killed", "wrote /etc/motd")
PROBE = events.MessageRefused("bad_signature", "email", signed=False)
REJECTED = events.JobFinished("late", "exec", "rejected", 0)
NOW = 1_000_000


def alert(sensor, score):
    return events.AlertFiled(sensor, "high", "too hot", score, ("job-1",))


@pytest.mark.parametrize(
    ("triggers", "happenings", "topics"),
    [
        ({}, [BLOCKED, BLOCKED._replace(blocked=False)], ["judge_block"]),
        ({"judge_block": False}, [BLOCKED], []),
        ({}, [PROBE] * 4, []),
        ({}, [PROBE] * 4 + [PROBE._replace(reason="undecryptable")], ["key_probe"]),
        ({}, [PROBE._replace(reason="too_large")] * 9, []),
        ({"key_probe": {"window_sec": 1e-9}}, [PROBE] * 9, []),
        ({}, [ESCAPED, ESCAPED._replace(tripwire="process_storm")], ["confinement_violation", "remediation"]),
        ({"confinement_violation": False}, [ESCAPED], ["remediation"]),
        ({}, [alert("lab", 5.9), alert("lab", 6), alert("resources", 1)], ["sensor_fused_score", "resource_pressure"]),
        ({}, [REJECTED], []),
        ({"refusal": True}, [events.MessageRefused("reused_id", "file", signed=True), PROBE], ["refusal"]),
        ({"refusal": True}, [REJECTED, REJECTED._replace(outcome="failed")], ["refusal"]),
        ({}, [events.BriefWritten("lab", "It ended."), events.BriefWritten("resources", "Full.")], ["brief (lab)"]),
        ({}, [events.OwnerNeeded("sign-in", "Run pigeon login.")], ["needs you (sign-in)"]),
    ],
)
def test_triggers(tmp_path, triggers, happenings, topics):
    box, reported = make_box(tmp_path, dri={"triggers": triggers}), []
    PageTriggers(box.settings.dri.triggers, lambda topic, _: reported.append(topic)).watch(box.events)
    for event in happenings:
        box.events.publish(event)
    assert reported == topics


@pytest.fixture
def box(tmp_path):
    return make_box(tmp_path, dri={"cooldown_sec": 3600, "digest_window_sec": 300})


def new_pager(box):
    return Pager(box, {"test": NotificationDelivery(box, "test", print)})


def pages(box):
    return [page["text"] for page in reversed(latest_pages(box.db, 100))]


def test_a_flood_is_one_page_and_then_one_digest_even_across_a_restart(box):
    pager = new_pager(box)
    for number in range(200):
        record_incident(box.db, "judge_block", f"job {number}")
        pager.page_what_is_due(NOW + number)
    assert len(pages(box)) == 1
    assert new_pager(box).page_what_is_due(NOW + 3599) == NOW + 3600
    new_pager(box).page_what_is_due(NOW + 3600)
    assert "judge_block, 199 times:\n- job 1\n" in pages(box)[1]
    assert pager.page_what_is_due(NOW + 99_999) is None


def test_other_topics_join_the_next_page_after_the_digest_window(box):
    pager = new_pager(box)
    record_incident(box.db, "judge_block", "first")
    pager.page_what_is_due(NOW)
    record_incident(box.db, "remediation", "second")
    record_incident(box.db, "key_probe", "third")
    assert pager.page_what_is_due(NOW + 1) == NOW + 300
    pager.page_what_is_due(NOW + 300)
    assert [("second" in page, "third" in page) for page in pages(box)] == [(False, False), (True, True)]


def test_a_clock_that_was_set_back_does_not_silence_the_pager(box):
    pager = new_pager(box)
    record_incident(box.db, "judge_block", "first")
    pager.page_what_is_due(NOW * 1000)
    record_incident(box.db, "judge_block", "second")
    assert pager.page_what_is_due(NOW) == NOW + 3600


def test_a_page_is_redacted_inert_and_one_message_long(box):
    pager, secret = new_pager(box), box.settings.shared_secret.get_secret_value()
    for number in range(35):
        record_incident(box.db, f"topic {number % 7}", f"{number} {AWS_KEY} {secret} \x1b[2J\ud800 " + "x" * 5000)
    pager.page_what_is_due(NOW)
    (page,) = pages(box)
    assert len(page) <= 4096
    assert "topic 6, 5 times" in page
    assert not any(part in page for part in (AWS_KEY[:8], secret[:8], "\x1b"))


def test_delivery_keeps_order_through_an_outage_and_steps_over_a_refused_notification(box):
    sent, down = [], True

    def send(notification):
        if down:
            raise TransportError("down")
        if notification.text == "poison":
            raise Undeliverable("never")
        sent.append(notification.text)

    for kind, text in (("card", "card"), ("page", "poison"), ("page", "first"), ("answer", "second")):
        notifications.queue(box.db, "test", Notification(kind, text, {}), NOW, NOW + DAY_SEC)
    delivery, now = NotificationDelivery(box, "test", send), NOW
    while now is not None:
        down = now < NOW + 1000
        now = delivery.deliver_next(now)
    assert sent == ["first", "second", "card"]
    assert [page["state"] for page in latest_pages(box.db, 5)] == ["sent", "given up"]


def test_a_page_outlasts_an_outage_and_a_restart_while_other_channels_go_on(lines, telegram, webhook, caplog):
    caplog.set_level(logging.DEBUG)
    telegram.failure = Refusal(502, f"Bad Gateway for /bot{TOKEN}")
    box, attempts = lines.start(dri=telegram.dri(urls=[webhook.url])), []
    box.events.subscribe(events.PageSent, lambda page: attempts.append(page.delivered))
    box.events.publish(BLOCKED)
    wait_for(lambda: set(attempts) == {True, False})
    lines.stop()
    telegram.failure = None
    lines.restart()
    assert "it wipes a disk" in telegram.message_with("judge_block")["text"]
    assert len(webhook.pages) == 1
    assert TOKEN not in caplog.text + json.dumps(latest_pages(box.db, 5))
    assert "hush-hush" not in caplog.text


def test_an_incident_just_before_a_clean_stop_still_pages(lines, telegram, monkeypatch):
    monkeypatch.setattr("homing_pigeon.owner.service._FLUSH_SEC", 30)
    lines.start(dri=telegram.dri()).events.publish(BLOCKED)
    lines.stop()
    assert len(telegram.messages) == 1


@pytest.mark.parametrize(("limit", "whole"), [(2000, True), (160, False)])
def test_a_page_fits_the_size_limit_of_its_service(tmp_path, webhook, monkeypatch, limit, whole):
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.body_maxlen", limit)
    (send,) = url_channels(make_box(tmp_path, dri={"urls": [webhook.url]}).settings.dri).values()
    words = [f"word{number}" for number in range(480)]
    send(Notification("page", "Heading\n\n" + " ".join(words), {}))
    assert max(map(len, webhook.pages)) <= limit
    assert len(webhook.pages) <= MOST_MESSAGES + 1
    arrived = " ".join(webhook.pages).split()
    assert (arrived == words, arrived[-1] == "rest.") == (whole, not whole)


def test_a_refusing_webhook_is_tried_again_and_its_url_is_not_logged(lines, webhook, caplog):
    caplog.set_level(logging.DEBUG)
    webhook.status = 503
    box = lines.start(dri={"enabled": True, "urls": [f" {webhook.url}\n", ""]})
    box.events.publish(ESCAPED)
    wait_for(lambda: "could not send a page" in caplog.text)
    webhook.status = 200
    assert "wrote /etc/motd" in wait_for(lambda: webhook.pages)[0]
    assert "hush-hush" not in caplog.text


def test_without_telegram_a_held_job_is_a_page(lines, telegram, webhook):
    record = hold_job(lines.start(dri=telegram.dri(channel="urls", urls=[webhook.url])))
    assert f"pigeon approve {record.job_id}" in wait_for(lambda: webhook.pages)[0]
    assert telegram.calls == []


@pytest.mark.parametrize("enabled", [True, False])
def test_with_no_channel_there_is_no_thread_and_no_work(lines, caplog, enabled):
    before = set(threading.enumerate())
    box = lines.start(dri={"enabled": enabled})
    box.events.publish(BLOCKED)
    assert set(threading.enumerate()) <= before
    assert box.db.rows("SELECT * FROM incidents") == []
    assert ("nobody can be paged" in caplog.text) == enabled


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"telegram_api_url": "http://telegram.invalid"}, "https://"),
        ({"telegram_api_url": "http://[oops"}, "https://"),
        ({"telegram_bot_token": "hush-hush/../x"}, "BotFather"),
        ({"telegram_chat_id": ""}, "telegram_chat_id"),
        ({"urls": ["nonesuch://hush-hush"]}, r"dri.urls\[0\]"),
    ],
)
def test_a_channel_that_cannot_work_stops_the_start(lines, telegram, fault, named):
    with pytest.raises(ConfigError, match=named) as refusal:
        lines.start(dri=telegram.dri(**fault))
    assert "hush-hush" not in str(refusal.value)


def test_sent_pages_expire_and_waiting_ones_do_not(lines):
    box, now = lines.start(output_retention_days=1), time.time()
    for text in ("sent", "waiting"):
        notifications.queue(box.db, "test", Notification("page", text, {}), now, now + 7 * DAY_SEC)
    NotificationDelivery(box, "test", print).deliver_next(now)
    lines.line.sweep(now + 2 * DAY_SEC)
    assert pages(box) == ["waiting"]


def test_the_test_page_reports_each_channel(tmp_path, telegram, webhook):
    make_box(tmp_path, dri=telegram.dri(urls=[webhook.url], telegram_chat_id=7))
    done = pigeon("page", "--test", "--config", tmp_path / "config.json")
    assert webhook.pages == ["This is a test page."]
    assert (done.returncode, done.stdout[:13]) == (69, "Sent by json-")
    assert "chat not found. Check dri.telegram_chat_id" in done.stderr


def edit(box, **settings):
    with editing_config(box.config.loaded.path) as config:
        config.update(settings)
    assert box.config.status().refused == []


def test_paging_is_set_up_moved_and_turned_off_without_a_restart(lines, telegram, webhook):
    box = lines.start()
    quick = {"enabled": True, "cooldown_sec": 0, "digest_window_sec": 0}
    edit(box, dri=quick | {"urls": [webhook.url]})
    box.events.publish(BLOCKED)
    assert "it wipes a disk" in wait_for(lambda: webhook.pages)[0]
    edit(box, dri=telegram.dri() | quick | {"triggers": {"refusal": True}})
    assert "not paused" in telegram.ask("/status")
    box.events.publish(REJECTED)
    telegram.message_with("Job late was rejected")
    edit(box, dri={})
    box.events.publish(ESCAPED)
    assert (len(webhook.pages), box.db.value("SELECT sum(count) FROM incidents")) == (1, 0)


def test_each_held_job_pages_at_once_even_just_after_another_page(lines, webhook):
    box = lines.start(dri={"enabled": True, "urls": [webhook.url]})
    box.events.publish(BLOCKED)
    wait_for(lambda: webhook.pages)
    for _ in range(2):
        job_id = hold_job(box).job_id
        wait_for(lambda: f"Job {job_id} waits" in webhook.pages[-1])  # noqa: B023
    assert len(webhook.pages) == 3


def test_a_page_names_no_job_that_was_decided_before_it_could_be_sent(box):
    sent, approvals = [], Approvals(box)
    delivery = NotificationDelivery(box, "test", without_decided_jobs(box, lambda page: sent.append(page.text)))
    pager = HeldJobPager(box, {"test": delivery})
    alone = hold_job(box)
    pager.page_new_jobs(time.time())
    decided, waiting = hold_job(box), hold_job(box)
    pager.page_new_jobs(time.time())
    for record in (alone, decided):
        approvals.decide(approvals.for_job(record.job_id).token, "denied", "a test")
    while delivery.deliver_next(time.time()):
        continue
    assert [(waiting.job_id in text, text.count("waits")) for text in sent] == [(True, 1)]
    assert len(latest_pages(box.db, 5)) == 1


def test_a_flood_of_held_jobs_shares_a_page(box):
    pager = HeldJobPager(box, {"test": NotificationDelivery(box, "test", print)})
    for _ in range(BURST + 8):
        hold_job(box)
        due_at = pager.page_new_jobs(NOW)
    assert (len(pages(box)), due_at) == (BURST, NOW + 300)
    pager.page_new_jobs(due_at)
    assert "And 3 more" in pages(box)[-1]
