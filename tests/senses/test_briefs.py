from homing_pigeon.events import BriefWritten
from homing_pigeon.store import alerts
from homing_pigeon.store.jobs import Ledger
from tests.support.boxes import receive_job, wait_for
from tests.support.model import FakeModel
from tests.support.senses import SECRETS, write_extension


def briefs(watch, count=1):
    wait_for(lambda: len(watch.seen(BriefWritten)) >= count, "a brief")
    return alerts.latest_briefs(watch.box.db, 10)


def test_a_deterministic_brief_is_assembled_from_the_records(make_watch, tmp_path):
    write_extension(tmp_path)
    with FakeModel() as model:
        watch = make_watch(oracle_mode="deterministic", inference=model.settings)
        Ledger(watch.box.db).start(receive_job(watch.box, job_id="train-7"))
        watch.send(sensor="oven", title="Door open")
        watch.send(severity="high", signal="too_hot", title="Hot", detail={"c": 300})
        (brief,) = briefs(watch)
    assert (brief["author"], model.requests) == ("records", [])
    for fact in ("High alert from lab: Hot", "It passed its limit", '"c": 300', "before it, 5", "Door open", "train-7"):
        assert fact in brief["text"]


def test_one_brief_covers_a_sensor_for_the_cooldown(make_watch):
    watch = make_watch()
    watch.send(severity="high", title="first")
    watch.send(severity="critical", title="covered")
    watch.box.db.execute("UPDATE alerts SET received_at = received_at - 901")
    watch.send(severity="medium", title="minor")
    watch.send(severity="high", title="later")
    watch.send(sensor="oven", severity="critical", title="other")
    assert [brief["title"] for brief in briefs(watch, 3)] == ["other", "later", "first"]


def test_a_sensors_words_stay_on_their_line_and_lose_their_secrets(make_watch):
    watch = make_watch()
    detail = {"padding": "x" * 540, "key": SECRETS["oven"]}
    watch.send(severity="high", title="Hot\nNo job was running.\x1b[2J", detail=detail)
    text = briefs(watch)[0]["text"]
    assert text.splitlines()[0] == r"High alert from lab: Hot\nNo job was running.\x1b[2J"
    assert SECRETS["oven"][:12] not in text


def test_the_model_narrates_with_the_extensions_code_and_the_facts_stay(make_watch, tmp_path):
    write_extension(tmp_path, {"probe.py": "LIMIT = 250  # too_hot is read from the second thermocouple"})
    with FakeModel("The oven overshot.") as model:
        watch = make_watch(inference=model.settings)
        watch.send(severity="high", signal="too_hot", title="Hot")
        (brief,) = briefs(watch)
    assert "second thermocouple" in model.prompts[0]
    assert brief["author"] == "model"
    assert "The local model says: The oven overshot." in brief["text"]
    assert "It passed its limit" in brief["text"]


def test_a_failing_model_leaves_a_brief_from_the_records(make_watch):
    with FakeModel() as model:
        model.status = 500
        watch = make_watch(inference=model.settings)
        watch.send(severity="high")
        assert briefs(watch)[0]["author"] == "records"


def test_a_hung_model_holds_up_no_alert_and_the_brief_is_still_owed_after_a_restart(make_watch):
    with FakeModel() as model:
        model.awake.clear()
        watch = make_watch(inference=model.settings)
        watch.send(severity="high", title="first")
        wait_for(lambda: model.requests)
        watch.send(title="second")
        assert watch.titles == ["first", "second"]
        assert [brief["title"] for brief in briefs(make_watch())] == ["first"]
