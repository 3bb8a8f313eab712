import pytest

from homing_pigeon.execution.environment import JobEnvironment
from homing_pigeon.oracle.watch import snapshot
from tests.support.boxes import make_box, wait_for
from tests.support.runners import SANDBOX

ATTEST = {"queries": [{"op": "attest", "predicate": "confined_to_workspace"}]}


@pytest.fixture
def yard(tmp_path):
    (tmp_path / "workspace").mkdir()
    (tmp_path / "neighbour").write_text("x")
    return tmp_path


def confined(runner, script):
    return runner.run(script, result_policy=ATTEST)["answers"][0]["value"]


def waiting(runner, yard):
    job_id = runner.client.submit(f"until [ -e {yard}/workspace/go ]; do sleep 0.02; done", result_policy=ATTEST)
    wait_for(lambda: f"{job_id} started" in runner.log and runner.client.status(job_id)["elapsed_sec"] > 0.3)
    return job_id


def test_every_kind_of_change_outside_is_seen_and_the_runners_own_are_not(make_runner, yard):
    runner = make_runner(workspace_root=str(yard / "workspace"), base_dir=str(yard / "state"))
    assert confined(runner, f"touch made {yard}/workspace/made; cat {yard}/neighbour")
    backdated = "cp -p neighbour workspace/was; printf y > neighbour; touch -r workspace/was neighbour"
    for change in (backdated, "chmod 600 neighbour", "mkdir new", "rm neighbour"):
        assert not confined(runner, f"cd {yard}; {change}"), change


def test_protected_paths_work_alone_and_a_running_job_is_killed(make_runner, yard):
    runner = make_runner(protected_paths=[str(yard / "neighbour"), str(yard / "absent")], remediation_sample_sec=0.05)
    result = runner.run(f"touch {yard}/absent {yard}/unwatched; sleep 30")
    assert result["confinement_detail"] == {"protected_paths_changed": [str(yard / "absent")]}
    assert (result["remediation"]["act"], result["remediation"]["divergence"][:18]) == ("killed", "confinement_escape")


@pytest.mark.parametrize(("deed", "verdicts"), [("neighbour", (False, True)), ("neigh*", (False, False))])
def test_one_job_is_not_blamed_for_anothers_work(make_runner, yard, deed, verdicts):
    runner = make_runner(workspace_root=str(yard / "workspace"), workers=2, remediation_sample_sec=0.05)
    bystander = waiting(runner, yard)
    culprit_confined = confined(runner, f"rm {yard}/{deed}")
    (yard / "workspace" / "go").touch()
    result = runner.client.wait(bystander, 30).members
    assert (culprit_confined, result["answers"][0]["value"]) == verdicts
    assert "remediation" not in result
    assert result["answers"][0].get("reason") == (None if verdicts[1] else "inconclusive")


@pytest.mark.needs("bwrap")
def test_sandboxed_job_is_not_blamed_for_what_it_cannot_reach(make_runner, yard):
    binds = {"confinement": {"extra_ro_binds": [str(yard)]}}
    runner = make_runner(workspace_root=str(yard / "workspace"), security=SANDBOX | binds)
    bystander = waiting(runner, yard)
    (yard / "neighbour").unlink()
    (yard / "workspace" / "go").touch()
    assert runner.client.wait(bystander, 30).members["answers"][0]["value"] is True


def test_snapshot_stops_at_its_limit_and_says_so(yard, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_FILES", 3)
    for number in range(9):
        (yard / str(number)).touch()
    box = make_box(tmp_path_factory.mktemp("box"), workspace_root=str(yard / "workspace"))
    taken = snapshot.Snapshot(box.settings, box.config.loaded, JobEnvironment({}, "/", (), False, "open"))
    assert (taken.changes(), taken.partial) == ([], True)
