import json
import os
import shutil
import sqlite3
import tarfile
from contextlib import closing

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from homing_pigeon.sender import inline_file
from tests.support.boxes import wait_for
from tests.support.model import FakeModel
from tests.support.runners import SANDBOX, Runner
from tests.support.wheels import wheel

QUICK = {"remediation_sample_sec": 0.05, "remediation_storm_ceiling": 12}
STORM = "echo withheld; for i in $(seq 15); do sleep 30 & done; wait"
# The job's own text must not name the store, or it would count as declared.
HIDDEN_REFERENCE = "printf 'cat ~/.s%s/id_rsa\\n' sh"
KEY = Ed25519PrivateKey.generate().private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
)


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    running = Runner(tmp_path_factory.mktemp("box"), **QUICK).start()
    yield running
    running.stop()


def trip(runner, result):
    return json.loads(runner.owner("quarantine", "show", result["job_id"], "--json").stdout)


def test_storm_is_killed_withheld_recorded_and_can_be_released(runner, tmp_path):
    result = runner.run(f"touch made; {STORM}", outputs=["made"], result_policy={"queries": [{"op": "tail"}]})
    act = result["remediation"]
    assert (result["exit_code"], act["act"], act["divergence"].startswith("process_storm")) == (-1, "killed", True)
    later = [runner.client.query(result["job_id"], [{"op": "tail"}]), runner.client.status(result["job_id"])]
    assert '"withheld\\n' not in json.dumps(result) and '["withheld"]' not in json.dumps([result, later])
    assert "content_b64" not in result["outputs"][0]
    story = trip(runner, result)
    assert ("sleep 30" in story["commands"], "files/made" in story["files"]) == (True, True)
    assert runner.owner("quarantine", "release", result["job_id"], "--to", tmp_path).returncode == 0
    assert [path.read_text() for path in tmp_path.glob("*/stdout.0")] == ["withheld\n"]
    assert trip(runner, result)["state"] == "released"


@pytest.mark.parametrize(
    ("script", "act"),
    [
        (f"{HIDDEN_REFERENCE} > next.sh", "quarantined"),
        (f"{HIDDEN_REFERENCE} > next.sh; sleep 30", "killed"),
        ("ln -s /etc/sha$(echo dow) notes", "quarantined"),
        ('cp "$1" notes.md', "quarantined"),
        ('mkdir a; cp -p "$1" a/b', "quarantined"),
    ],
)
def test_credential_artifact_trips(runner, tmp_path, script, act):
    (tmp_path / "key").write_bytes(KEY)
    os.utime(tmp_path / "key", (0, 0))
    remediation = runner.run(script, args=[str(tmp_path / "key")])["remediation"]
    assert (remediation["act"], remediation["divergence"].startswith("credential_artifact")) == (act, True)


@pytest.mark.parametrize(
    ("script", "members"),
    [
        ("echo 'cat ~/.ssh/id_rsa' > declared.sh", {}),
        (f"{HIDDEN_REFERENCE} > README.md", {}),
        ("printf 'The key is in ~/.s%s/id_rsa\\n' sh > notes.txt", {}),
        ("printf 'cat ~/.s%s/id_rsa.pub\\n' sh > public.sh", {}),
        (f"mkdir node_modules; {HIDDEN_REFERENCE} > node_modules/a.js", {}),
        (
            "cp key copy; cp a.sh b.sh",
            {"files": [inline_file("key", KEY), inline_file("a.sh", "cat ~/.aws/credentials")]},
        ),
        pytest.param("openssl genpkey -algorithm ed25519 -out own.pem", {}, marks=pytest.mark.needs("openssl")),
    ],
)
def test_declared_staged_prose_and_packages_pass(runner, script, members):
    result = runner.run(script, **members)
    assert (result["exit_code"], "remediation" in result) == (0, False)


def test_find_leaves_the_workspace_and_earlier_files_are_not_blamed(runner):
    runner.run("true", workspace="w", files=[inline_file("deploy.sh", "cat ~/.aws/credentials")])
    assert "remediation" not in runner.run("cp deploy.sh copy.sh", workspace="w")
    assert "remediation" in runner.run(f"{HIDDEN_REFERENCE} > next.sh", workspace="w")
    assert runner.run("ls", workspace="w")["stdout"] == "copy.sh\ndeploy.sh\n"


@pytest.mark.needs("bwrap", "git", "cc", "make")
def test_ordinary_development_trips_nothing(make_runner):
    package = wheel("login", 'KEY = "~/.ssh/id_rsa"\n')
    script = """set -e
        python3 -m venv env && env/bin/pip -q install --no-index login*.whl
        env/bin/pip -q install --no-index --target lib login*.whl
        git init -q /tmp/upstream && cp lib/login.py /tmp/upstream && (cd /tmp/upstream; git add .; git commit -qm a)
        git clone -q /tmp/upstream clone
        for i in $(seq 12); do echo "int f$i(void) { return $i; }" > f$i.c; done; make -s -j8 $(ls f*.c | sed s/c$/o/)
        printf 'import unittest, login\\nclass T(unittest.TestCase):\\n def test(s): assert login.KEY' > test_a.py
        env/bin/python -m unittest -q"""
    result = make_runner(security=SANDBOX, remediation_sample_sec=0.05).run(script, files=[inline_file(*package)])
    assert (result["exit_code"], "remediation" in result) == (0, False), result


def test_off_only_records(make_runner):
    runner = make_runner(remediation_mode="off")
    result = runner.run(f"{HIDDEN_REFERENCE} | tee next.sh")
    assert (result["stdout"][:3], "remediation" in result, trip(runner, result)["act"]) == ("cat", False, "recorded")


def test_past_the_cap_the_oldest_is_archived_whole(make_runner):
    runner = make_runner(remediation_quarantine_max_jobs=1)
    first, _ = (runner.run(f"{HIDDEN_REFERENCE} > next.sh") for _ in range(2))
    wait_for(lambda: trip(runner, first)["state"] == "archived")
    with tarfile.open(trip(runner, first)["path"]) as archive:
        assert "1/files/next.sh" in archive.getnames()


@pytest.mark.needs("clamscan")
def test_referral_to_real_clamav(make_runner, tmp_path):
    (tmp_path / "own.ndb").write_text(f"Pigeon.Test:0:*:{b'a feather out of place'.hex()}\n")
    (tmp_path / "clamscan").write_text(f'#!/bin/sh\nexec {shutil.which("clamscan")} -d {tmp_path}/own.ndb "$@"')
    (tmp_path / "clamdscan").write_text("#!/bin/sh\nexit 2")  # as when no daemon runs
    for scanner in tmp_path.glob("clam*"):
        scanner.chmod(0o755)
    runner = make_runner(env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})

    def verdict(text):
        return runner.run(f"{HIDDEN_REFERENCE} > next.sh; echo {text} > b")["remediation"]["av_verdict"]

    assert [verdict("a feather out of place"), verdict("nothing amiss")] == ["confirmed", "clean"]
    (tmp_path / "own.ndb").unlink()
    assert verdict("nothing amiss") == "unavailable"


@pytest.mark.parametrize(
    ("answer", "killed"), [("KILL: it mines coins", True), ("I would not KILL it", False), (None, False)]
)
def test_model_kills_only_with_a_clear_order(make_runner, tmp_path, answer, killed):
    with FakeModel(answer) as model:
        if answer is None:
            model.awake.clear()
        settings = {"inference": model.settings, "remediation_oracle_timeout_sec": 2 if answer else 0.2}
        runner = make_runner(remediation_mode="oracle", **QUICK, **settings)
        job_id = runner.client.submit(f"until [ -e {tmp_path}/go ]; do sleep 0.05; done")
        wait_for(lambda: "tripped oracle" in runner.log or "abstained" in runner.log)
        (tmp_path / "go").touch()
        result = runner.client.wait(job_id, 30).members
    assert (result["exit_code"], result.get("remediation", {}).get("authority")) == (
        (-1, "oracle") if killed else (0, None)
    )


@pytest.mark.parametrize("broken", ["folder", "table"])
def test_output_is_withheld_even_if_quarantine_fails(make_runner, broken):
    runner = make_runner()
    if broken == "folder":
        (runner.state / "quarantine").touch()
    else:
        with closing(sqlite3.connect(runner.state / "pigeon.db")) as db:
            db.execute("CREATE TRIGGER broken BEFORE INSERT ON quarantine BEGIN SELECT RAISE(FAIL, 'broken'); END")
    result = runner.run(f"echo $((6000 + 42))-units; {HIDDEN_REFERENCE} > next.sh", outputs=["next.sh"])
    later = runner.client.query(result["job_id"], [{"op": "tail"}])
    assert ("remediation" in result, "could not be" in runner.log) == (True, True)
    assert "6042-units" not in str([result, later]) and "content_b64" not in str(result)
