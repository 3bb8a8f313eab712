"""What a real runner makes of each kind of message."""

import json
import os

import pytest

from homing_pigeon.protocol.sealing import seal
from homing_pigeon.protocol.signing import sign
from tests.support import wire
from tests.support.boxes import wait_for
from tests.support.runners import Runner


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    running = Runner(tmp_path_factory.mktemp("box"), max_job_bytes=50_000, max_script_bytes=1000).start()
    yield running
    running.stop()


@pytest.fixture
def marking(tmp_path):
    def make(**members):
        return wire.job(f"echo ran >> {tmp_path}/ran", **members)

    make.runs = lambda: (tmp_path / "ran").read_text().count("ran") if (tmp_path / "ran").exists() else 0
    return make


@pytest.mark.parametrize(
    ("members", "named"),
    [
        ({"v": True}, "integer 1"),
        ({"v": 1.0}, "integer 1"),
        ({"type": "task"}, "match its subject"),
        ({"issued_at": "2026-01-01T00:00:00"}, "with a zone"),
        ({"age": 4000}, "expired"),
        ({"age": -900}, "future"),
        ({"kind": "teleport"}, "kind"),
        ({"script_sha384": "0" * 96}, "script_sha384"),
        ({"kind": "runbook", "script": None, "steps": [{"name": "a", "run": "#" * 600}] * 2}, "max_script_bytes"),
    ],
)
def test_verified_job_that_cannot_run_is_told_why(runner, marking, members, named):
    script = {"script": members.pop("script")} if "script" in members else {}
    result = wire.reply(runner, wire.post(runner, marking(**members) | script))
    assert (result["exit_code"], named in result["stderr"], marking.runs()) == (-2, True, 0), result


def test_what_a_stranger_could_make_gets_silence(runner, marking):
    secret = runner.config["shared_secret"]
    wire.drop(runner, "job forged", seal(marking(job_id="forged"), "a guess", "forged"))
    wire.drop(runner, "job moved", seal(marking(job_id="other"), secret, "other"))
    wire.drop(runner, "job clear", sign(marking(job_id="other"), secret))
    wire.post(runner, marking(job_id="ancient", age=90_000))
    wire.post(runner, marking(job_id="huge", padding="x" * 60_000))
    wire.post(runner, marking(job_id="echo", type="result"))
    wire.post(runner, marking(job_id="relabelled", type="status"), verb="cancel")
    wire.settle(runner)
    idents = ("forged", "moved", "clear", "ancient", "huge", "echo", "relabelled")
    assert not [path for ident in idents for path in runner.state.glob(f"outbox/{ident}.*")]
    assert marking.runs() == 0
    refusals = json.loads(runner.owner("inspect", "refusals", "--json").stdout)
    assert {"bad_signature", "undecryptable", "relabelled", "expired", "too_large"} <= {
        row["event"] for row in refusals
    }


def test_repeat_gets_the_stored_result_once_a_minute_and_a_reused_id_one_rejection(runner, marking):
    job = marking()
    first = wire.reply(runner, wire.post(runner, job))
    for payload in (job, job, job | {"args": ["new"]}, job | {"args": ["new"]}):
        wire.post(runner, payload)
    wire.settle(runner)
    _, again, rejection = wire.replies(runner, job["job_id"])
    assert (again, "pick a new one" in rejection["stderr"], marking.runs()) == (first, True, 1)


def test_cleartext_is_told_once_and_may_come_again_sealed(runner, marking):
    job = marking()
    for _ in range(2):
        wire.drop(runner, f"job {job['job_id']}", sign(job, runner.config["shared_secret"]))
    wire.post(runner, job)
    assert wire.reply(runner, job["job_id"], number=2)["exit_code"] == 0
    assert "--allow-cleartext" in wire.reply(runner, job["job_id"])["stderr"]


@pytest.mark.parametrize(("setting", "sealed"), [({}, False), ({"job_encryption": True}, True)])
def test_reply_mirrors_its_request_unless_the_owner_says(make_runner, setting, sealed):
    runner, job = make_runner(flags=["--allow-cleartext"], **setting), wire.job()
    wire.drop(runner, f"job {job['job_id']}", sign(job, runner.config["shared_secret"]))
    assert wire.reply(runner, job["job_id"])["exit_code"] == 0
    assert ("hp_enc" in (runner.state / "outbox" / f"{job['job_id']}.result.txt").read_text()) == sealed


def test_audience_must_be_this_box(make_runner):
    runner = make_runner(runner_id="loft", security={"modes": {"audience": "enforce"}})
    addresses = [{"aud": "loft"}, {"runner_id": "loft"}, {"aud": "barn"}, {}]
    assert [wire.reply(runner, wire.post(runner, wire.job(**aud)))["exit_code"] for aud in addresses] == [0, 0, -2, -2]


def test_full_queue_rejects_but_pings_pass(make_runner):
    runner = make_runner(max_queued_jobs=1)
    running = runner.client.submit("sleep 60")
    wait_for(lambda: runner.client.status(running)["state"] == "running")
    runner.client.submit("true")
    assert "max_queued_jobs" in runner.run("true")["stderr"]
    assert runner.client.ping().stdout == "pong"
    runner.kill()


def test_senders_text_cannot_forge_a_log_line(runner):
    wire.reply(runner, wire.post(runner, wire.job(env={"\x1b[2J\nforged line": ""})))
    assert "\x1b" not in runner.log + runner.owner("jobs").stdout
    assert "\nforged" not in runner.log


def test_file_still_being_written_is_waited_for_and_its_name_can_be_reused(runner):
    for text in ("first", "second"):
        job, path = wire.job(f"echo {text}"), runner.state / "inbox" / "same.txt"
        sealed = seal(job, runner.config["shared_secret"], job["job_id"])
        body = f"\ufeff[HOMING-PIGEON] job {job['job_id']}\r\n\r\n{sealed}\r\n"
        path.write_text(body[:100])
        wire.settle(runner)
        with path.open("a") as file:
            file.write(body[100:])
        assert wire.reply(runner, job["job_id"])["stdout"] == f"{text}\n"
    wait_for(lambda: len(list(runner.state.glob("inbox/done/*same.txt"))) == 2)


def test_links_and_fifos_in_the_inbox_are_left_alone(runner):
    os.mkfifo(runner.state / "inbox" / "fifo")
    (runner.state / "inbox" / "link").symlink_to(runner.config_file)
    wire.settle(runner)
    assert not list(runner.state.glob("inbox/done/link"))


def test_second_runner_is_refused(runner):
    second = runner.owner("run")
    assert (second.returncode, "Another runner" in second.stderr) == (69, True)


def test_dry_run_changes_nothing_and_once_answers_and_exits(make_runner, marking):
    runner = make_runner(start=False)
    good, bad = wire.post(runner, marking()), wire.post(runner, marking(age=5000))
    said = runner.owner("run", "--dry-run").stderr
    assert (f"{good} would be accepted" in said, f"{bad} would be rejected" in said, marking.runs()) == (True, True, 0)
    assert runner.owner("run", "--once").returncode == 0
    assert [result["exit_code"] for ident in (good, bad) for result in wire.replies(runner, ident)] == [0, -2]


def test_swept_job_is_still_never_run_again(make_runner, marking):
    runner, job = make_runner(output_retention_days=0), marking()
    wire.reply(runner, wire.post(runner, job))
    runner.stop()
    runner.start()
    wait_for(lambda: "swept" in runner.log)
    wire.post(runner, job)
    wire.settle(runner)
    assert (marking.runs(), (runner.state / "jobs" / "1").exists()) == (1, False)
