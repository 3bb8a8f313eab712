"""Resolve a verified request against its key's policy and the settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from homing_pigeon.config.settings import Settings
from homing_pigeon.jobs.kinds import kind_named
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.jobs.windows_rules import check_for_windows
from homing_pigeon.protocol.admission import read_shape
from homing_pigeon.protocol.fields import narrower
from homing_pigeon.protocol.messages import Job
from homing_pigeon.store.jobs import Origin
from homing_pigeon.store.principals import Principal
from homing_pigeon.system import WINDOWS


def resolve(
    payload: Mapping[str, Any],
    principal: Principal,
    settings: Settings,
    origin: Origin | None = None,
    granted_hosts: Sequence[str] = (),
) -> JobSpec:
    """Raises Rejection. It reads no file and opens no connection."""
    policy = settings.policy_for(principal.key)
    policy.check_kind(payload.get("kind"), principal.key.name)
    kind = kind_named(payload.get("kind"))
    job = read_shape(kind.model, dict(payload))
    policy.check(job, settings.interpreter)
    confinement, own_members = settings.security.confinement, _own_members(kind.model)
    picks_programs = policy.runs_own_scripts and job.kind != "recipe"
    common = JobSpec(
        job=job,
        principal=principal,
        policy=policy,
        settings=settings,
        kind=job.kind,
        timeout_sec=job.timeout_sec or settings.default_timeout_sec,
        workspace=job.workspace,
        cwd=job.cwd,
        open_network=not settings.sandboxed or confinement.network == "open",
        hosts=[*confinement.allowed_hosts, *policy.allowed_hosts, *granted_hosts],
        files=job.files if picks_programs else [file.model_copy(update={"executable": False}) for file in job.files],
        members=job.model_dump(mode="json", include=own_members, exclude_defaults=True) if own_members else {},
        outputs=job.outputs,
        view=narrower(job.result_policy.view, settings.view_ceiling(principal.key)),
        queries=job.result_policy.queries,
        reply_to=job.reply_to,
        proposed_by=origin.reply_to if origin and origin.proposed else None,
    )
    spec = kind.resolve(common)
    spec.check_programs(spec.programs)
    if WINDOWS:
        check_for_windows(spec)
    secrets = settings.secrets_of(principal.key) if spec.programs or spec.script_url else {}
    timeout_sec = min(filter(None, (spec.timeout_sec, policy.max_timeout_sec, settings.max_timeout_sec)))
    return replace(spec, secrets=secrets, timeout_sec=timeout_sec, folder=settings.folders.get(spec.workspace or ""))


@cache
def _own_members(model: type[Job]) -> set[str]:
    return model.model_fields.keys() - Job.model_fields.keys()
