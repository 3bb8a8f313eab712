"""A job that waits in the queue runs under the rules of the moment at which a worker takes it."""

from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.run import REJECTED
from homing_pigeon.jobs.resolving import resolve
from homing_pigeon.protocol.keys import Key
from homing_pigeon.store.principals import Principal
from tests.support.boxes import wait_for

JOB = {"job_id": "a", "kind": "exec", "script": "date"}


def test_a_resolved_job_is_reused_only_while_nothing_has_changed(tmp_path):
    settings = Settings(base_dir=tmp_path)
    principal = Principal("k-1", Key("default", "s" * 40))
    spec = resolve(JOB, principal, settings, granted_hosts=["example.org"])
    assert spec.was_resolved_from(principal, settings, ["example.org"])
    assert not spec.was_resolved_from(principal, settings, [])
    assert not spec.was_resolved_from(principal, settings.replacing({"max_timeout_sec": 1}), ["example.org"])
    assert not spec.was_resolved_from(Principal("k-1", Key("default", "t" * 40)), settings, ["example.org"])


def test_a_rule_that_is_tightened_while_a_job_waits_rejects_it(make_runner, tmp_path):
    runner = make_runner(workers=1)
    first = runner.client.submit(script=f"until [ -e {tmp_path}/go ]; do sleep 0.05; done")
    wait_for(lambda: f"job {first} started" in runner.log, "the first job")
    second = runner.client.submit(script="echo too long now")
    wait_for(lambda: f"job {second} received" in runner.log, "the second job")
    runner.reconfigure(max_script_bytes=10)
    (tmp_path / "go").touch()
    result = runner.client.wait(second, 30)
    assert (result.exit_code, result.stdout) == (REJECTED, "")
    assert "max_script_bytes" in str(result.members)
