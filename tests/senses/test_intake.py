import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.events import AlertFiled
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.fields import format_time
from homing_pigeon.protocol.sealing import seal
from homing_pigeon.protocol.signing import sign, signed_objects
from homing_pigeon.senses import resources
from homing_pigeon.store import alerts as alert_store
from homing_pigeon.store import audit
from homing_pigeon.store.jobs import Ledger
from tests.support.boxes import receive_job, wait_for
from tests.support.senses import SECRETS, alert_members, sensor_settings, signed_alert, write_extension


def test_an_alert_is_answered_in_the_protocols_shape(make_watch, tmp_path):
    write_extension(tmp_path)
    watch = make_watch({"weight": 1.5})
    watch.send(signal="too_hot", severity="HIGH", detail={"c": 300}, observed_at="2026-01-31T13:00:00+01:00")
    (alert,) = watch.senses.query({"op": "senses"})
    assert alert.pop("received_at").endswith("Z")
    assert alert == {
        "sensor": "lab",
        "severity": "high",
        "title": "Warm",
        "detail": {"c": 300},
        "signal": "too_hot",
        "signal_description": "It passed its limit",
        "observed_at": "2026-01-31T12:00:00Z",
        "weight": 1.5,
        "score": 4.5,
    }


def test_a_key_speaks_only_for_its_own_enabled_sensor(make_watch):
    watch = make_watch({"enabled": False})
    watch.send(sensor="lab")
    watch.send(sensor="oven", secret=SECRETS["lab"], key_id="lab-key")
    watch.send(sensor="oven", secret=watch.box.settings.shared_secret.get_secret_value(), key_id="")
    watch.send(sensor="resources", secret=SECRETS["oven"], key_id="oven-key")
    assert (watch.titles, watch.refusals) == ([], ["policy"] * 4)


@pytest.mark.parametrize(
    "wrong",
    [
        {"api_version": 2},
        {"api_version": True},
        {"severity": "dire"},
        {"title": ""},
        {"detail": [1]},
        {"detail": json.loads('{"a":' * 20 + "1" + "}" * 20)},
        {"observed_at": "2026-01-31T12:00:00"},
        {"observed_at": "0001-01-01T00:00:00+23:00"},
        {"detail": {"padding": "x" * 300_000}},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_a_misshapen_alert_is_refused_and_audited(make_watch, wrong):
    watch = make_watch()
    watch.send(**wrong)
    assert (watch.titles, len(watch.refusals)) == ([], 1)
    assert audit.latest(watch.box.db, 1)[0]["event"] == "alert_rejected"


def test_any_value_in_any_member_is_filed_or_refused(make_watch):
    watch = make_watch({"profile": {"max_per_hour": 0}})
    values = st.recursive(
        st.none() | st.booleans() | st.integers() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=4,
    )

    @given(st.sampled_from(["title", "severity", "signal", "detail", "job_id_hint", "observed_at"]), values)
    def check(member, value):
        before = len(watch.seen(AlertFiled)) + len(watch.refusals)
        watch.send(**{member: value})
        assert len(watch.seen(AlertFiled)) + len(watch.refusals) == before + 1

    check()


def test_an_undeclared_signal_is_rejected_and_logged(make_watch, tmp_path, caplog):
    write_extension(tmp_path).rename(tmp_path / "lab-main")
    watch = make_watch()
    watch.send(signal="too_cold")
    watch.send(sensor="oven", signal="has_no_manifest", title="Plain")
    assert watch.titles == ["Plain"]
    assert "does not declare the signal too_cold" in caplog.text


@pytest.mark.parametrize(
    "files", [{"a.py": "import subprocess"}, {"extension.json": "{"}], ids=["fails review", "bad manifest"]
)
def test_a_refused_extension_loses_its_alerts_and_no_other_sensors(make_watch, tmp_path, files):
    write_extension(tmp_path, files)
    watch = make_watch()
    watch.send(signal="too_hot")
    watch.send(sensor="oven", title="Heard")
    assert (watch.titles, watch.refusals) == (["Heard"], ["policy"])


def test_a_replay_is_refused_after_a_restart_and_a_sweep(make_watch):
    text = signed_alert()
    make_watch().send(text)
    watch = make_watch(output_retention_days=0)
    watch.senses.sweep(time.time() + 7200)
    watch.send(text)
    assert (watch.titles, watch.refusals) == ([], ["replay"])


def test_a_dropped_alert_cannot_be_replayed_once_it_would_pass(make_watch):
    text = signed_alert()
    make_watch({"profile": {"severity_floor": "high"}}).send(text)
    watch = make_watch()
    watch.send(text)
    assert (watch.titles, watch.refusals) == ([], ["replay"])


def test_the_floor_drops_only_lesser_alerts(make_watch):
    watch = make_watch({"profile": {"severity_floor": "medium"}})
    for severity in ("info", "low", "medium", "critical"):
        watch.send(severity=severity, title=severity)
    assert (watch.titles, watch.refusals) == (["medium", "critical"], [])
    assert "severity_floor" in audit.latest(watch.box.db, 1)[0]["detail"]


def test_the_cooldown_is_for_each_signal_and_ends(make_watch):
    watch = make_watch({"profile": {"cooldown_sec": 600}})
    for title, signal in enumerate(["a", "a", "b", None, None]):
        watch.send(signal=signal, title=str(title))
    watch.box.db.execute("UPDATE alerts SET received_at = received_at - 601")
    watch.send(signal="a", title="later")
    assert watch.titles == ["0", "2", "3", "later"]


def test_the_hourly_cap_is_for_each_sensor_and_outlasts_a_restart(make_watch):
    capped = {"profile": {"max_per_hour": 2}}
    for title in "abc":
        watch = make_watch(capped, output_retention_days=0)
        watch.senses.sweep(time.time())
        watch.send(title=title)
    watch.send(sensor="oven", title="oven")
    assert watch.titles == ["a", "b", "oven"]


def test_scores_fuse_across_sensors_within_the_window(make_watch):
    watch = make_watch({"weight": 2})
    watch.send(severity="low")
    watch.send(sensor="oven", severity="medium")
    watch.box.db.execute("UPDATE alerts SET received_at = received_at - 601 WHERE sensor = 'lab'")
    watch.send(severity="info")
    assert [event.fused_score for event in watch.seen(AlertFiled)] == [2, 4, 3]


def test_an_alert_is_tied_to_the_jobs_that_ran_when_it_was_observed(make_watch):
    watch, now = make_watch(), time.time()
    ledger = Ledger(watch.box.db)
    for job_id, started, finished in [
        ("before", 300, 200),
        ("then", 150, 50),
        ("still", 150, None),
        ("after", 9, None),
    ]:
        job = receive_job(watch.box, job_id=job_id)
        ledger.start(job)
        if finished:
            ledger.finish(job, "ok", None, 0, '{"exit_code": 0}')
        times = (now - started, finished and now - finished, job_id)
        watch.box.db.execute("UPDATE jobs SET started_at = ?, finished_at = ? WHERE job_id = ?", times)
    watch.send(observed_at=format_time(now - 100))
    watch.send(job_id_hint="before")
    watch.send(job_id_hint="invented")
    tied = [set(event.running_jobs) for event in watch.seen(AlertFiled)]
    assert tied == [{"then", "still"}, {"before", "still", "after"}, {"still", "after"}]


@pytest.mark.parametrize(
    ("wanted", "titles"),
    [
        ({}, "bca"),
        ({"sensor": "oven"}, "c"),
        ({"severity_floor": "medium", "sensor": None}, "bc"),
        ({"since": "2026-01-02T00:00:00Z"}, "bc"),
        ({"until": "2026-01-02T00:00:00Z"}, "ba"),
        ({"limit": 1}, "b"),
        ({"limit": 10**30}, "bca"),
    ],
)
def test_the_query_filters_and_puts_the_highest_score_first(make_watch, wanted, titles):
    watch = make_watch()
    for day, (sensor, severity) in enumerate([("lab", "low"), ("lab", "critical"), ("oven", "medium")], 1):
        watch.send(sensor=sensor, severity=severity, title=" abc"[day], observed_at=f"2026-01-0{day}T00:00:00Z")
    assert "".join(alert["title"] for alert in watch.senses.query(wanted)) == titles


def test_a_filter_that_cannot_be_read_is_not_an_empty_answer(make_watch):
    with pytest.raises(Rejection, match="since"):
        make_watch().senses.query({"since": "yesterday"})


def test_large_details_are_bounded_in_answers_and_on_disk(make_watch, monkeypatch):
    watch = make_watch()
    for title in "abc":
        watch.send(title=title, detail={"log": "x" * 200_000})
    assert [list(alert["detail"]) for alert in watch.senses.query({})] == [["log"], ["omitted"], ["omitted"]]
    monkeypatch.setattr(alert_store, "MAX_KEPT_BYTES", 500_000)
    watch.senses.sweep(time.time())
    assert watch.titles == ["b", "c"]


def test_an_answer_can_still_be_verified_whatever_the_details_hold(make_watch):
    watch = make_watch()
    for _ in range(20):
        watch.send(detail={"rows": [{}] * 1000})
    assert list(signed_objects(sign({"alerts": watch.senses.query({})}, "any key")))


def test_a_long_title_is_cut_between_words(make_watch):
    watch = make_watch()
    watch.send(title="word " * 395 + SECRETS["oven"])
    assert watch.titles == ["word " * 395 + "[...]"]


def test_the_resource_sense_reports_each_gauge_once_in_its_cooldown(make_watch, monkeypatch):
    monkeypatch.setattr(resources, "SAMPLE_SEC", 0.01)
    watch = make_watch(resources={"threshold": 1e-9})
    wait_for(lambda: len(watch.titles) >= 3, "three gauges")
    alerts = watch.senses.query({"sensor": "resources"})
    assert sorted(alert["signal"] for alert in alerts) == ["cpu", "disk", "memory"]
    assert all(0 <= alert["detail"]["used"] <= 1 for alert in alerts)


def test_proc_and_psutil_agree():
    memory, idle, total = resources._from_proc()
    other_memory, other_idle, other_total = resources._from_psutil()
    assert memory == pytest.approx(other_memory, abs=0.1)
    assert idle / total == pytest.approx(other_idle / other_total, abs=0.2)


def test_a_sealed_alert_comes_by_a_transport_and_is_never_answered(make_runner):
    runner = make_runner(**sensor_settings())
    alert = alert_members(title="By folder")
    body = seal(alert, SECRETS["lab"], alert["job_id"], "lab-key")
    (runner.state / "inbox" / "alert.txt").write_text(f"[HOMING-PIGEON] job {alert['job_id']}\n\n{body}\n")
    wait_for(lambda: "alert from lab" in runner.log, "the alert")
    queries = [{"op": "senses"}, {"op": "senses", "since": "yesterday"}]
    found, misread = runner.run("true", result_policy={"queries": queries})["answers"]
    assert [each["title"] for each in found["alerts"]] == ["By folder"]
    assert misread == {"op": "senses", "rejected": "bad_filter"}
    assert not list((runner.state / "outbox").rglob(f"{alert['job_id']}*"))
