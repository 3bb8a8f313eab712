"""A job that waits in the queue runs under the rules of the moment at which a worker takes it."""

from homing_pigeon.config.settings import Settings
from homing_pigeon.jobs.resolving import resolve
from homing_pigeon.protocol.keys import Key
from homing_pigeon.store.principals import Principal

JOB = {"job_id": "a", "kind": "exec", "script": "date"}


def test_a_resolved_job_is_reused_only_while_nothing_has_changed(tmp_path):
    settings = Settings(base_dir=tmp_path)
    principal = Principal("k-1", Key("default", "s" * 40))
    spec = resolve(JOB, principal, settings, granted_hosts=["example.org"])
    assert spec.was_resolved_from(principal, settings, ["example.org"])
    assert not spec.was_resolved_from(principal, settings, [])
    assert not spec.was_resolved_from(principal, settings.replacing({"max_timeout_sec": 1}), ["example.org"])
    assert not spec.was_resolved_from(Principal("k-1", Key("default", "t" * 40)), settings, ["example.org"])
