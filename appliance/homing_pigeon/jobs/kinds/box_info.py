"""`box_info`: tell a key what it may do here. It names nothing that the key could not use."""

import json
from typing import Any, get_args

from homing_pigeon.config.platform import platform_card
from homing_pigeon.execution.backends.interface import Backend
from homing_pigeon.jobs.kinds import JobKind, text_members
from homing_pigeon.jobs.services.answers import service_member
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.jobs.workspace_use import offered_folders, own_workspaces
from homing_pigeon.protocol.fields import Kind
from homing_pigeon.store.database import Database
from homing_pigeon.store.pause import is_paused
from homing_pigeon.store.services import ServiceRecords

_PROGRAMS = """
bash cargo cc clang cmake curl docker dotnet g++ gcc git go gradle java jq make mvn node npm patch perl php
pip pnpm psql pwsh pytest python python3 rg rsync ruby rustc sh sqlite3 ssh tar unzip uv wget yarn zip
"""
_BOX_LIMITS = (
    *("max_job_bytes", "max_script_bytes", "max_output_bytes", "max_output_file_bytes"),
    *("max_workspaces", "max_workspace_bytes", "workspace_retention_days"),
)
_KEY_LIMITS = (
    "allowed_interpreters",
    "allowed_workspaces",
    "allowed_files",
    "allowed_outputs",
    "max_services",
    "max_running",
    "max_queued",
    "max_jobs_per_hour",
)


class BoxInfoKind(JobKind):
    def title(self, spec: JobSpec) -> str:
        return "box_info"

    def answer_at_once(self, spec: JobSpec, backend: Backend, db: Database) -> dict[str, Any]:
        settings = spec.settings
        info = _rights(spec) | _places(spec) | {"paused": is_paused(db)}
        running = ServiceRecords(db).running()
        info["services"] = [service_member(service) for service in running if service.job.key == spec.principal.id]
        which = backend.plain_environment(settings).which
        info["platform"] = platform_card(settings.pong_platform, settings, which)
        if settings.portable or settings.pong_platform != "none":
            info["shell"] = " ".join(settings.interpreter)  # what runs a script that names no interpreter
        notes = {"notes": ["The programs on hand are not listed. The owner could set pong_platform to full."]}
        if settings.pong_platform == "full":
            info["programs"], notes = list(filter(which, _PROGRAMS.split())), {}
        return text_members(json.dumps(info, indent=1, ensure_ascii=False) + "\n") | {"info": info, **notes}


def _network(spec: JobSpec) -> str:
    if spec.open_network:
        return "open"
    return "listed hosts" if spec.hosts else "none"


def _rights(spec: JobSpec) -> dict[str, Any]:
    settings, policy = spec.settings, spec.policy
    longest = min(filter(None, (settings.max_timeout_sec, policy.max_timeout_sec)))
    limits = {"default_timeout_sec": min(settings.default_timeout_sec, longest), "max_timeout_sec": longest}
    limits |= {name: getattr(settings, name) for name in _BOX_LIMITS}
    limits |= {name: value for name in _KEY_LIMITS if (value := getattr(policy, name, None)) is not None}
    runs_programs = any(map(policy.allows_kind, ("exec", "runbook", "recipe", "start_service")))
    return {
        "key": spec.principal.key.name,
        "view": settings.view_ceiling(spec.principal.key),
        "approval": spec.approval,
        "kinds": [kind for kind in get_args(Kind) if kind != "sensor_alert" and policy.allows_kind(kind)],
        "limits": limits,
        "sandboxed": settings.sandboxed,
        "network": _network(spec),
        "hosts": list(spec.hosts) if runs_programs else [],
        "may_ask": policy.may_ask,
        "secrets": [
            {"name": name, "hosts": secret.hosts, "use": f"Put ${name} in an HTTPS header or a Basic password."}
            for name, secret in settings.secrets_of(spec.principal.key).items()
        ],
    }


def _places(spec: JobSpec) -> dict[str, Any]:
    settings = spec.settings
    return {
        "workspaces": own_workspaces(spec, spec.principal.id),
        "folders": [
            {"name": name, "writable": (folder := settings.folders[name]).writable}
            | ({"under_review": True} if folder.writable and folder.review else {})
            for name in offered_folders(spec)
        ],
        "recipes": [
            {"name": name, "description": recipe.description}
            | recipe.model_dump(include={"args_pattern", "allowed_files", "allowed_outputs"}, exclude_defaults=True)
            for name, recipe in settings.recipes.items()
            if spec.policy.allows_recipe(name)
        ],
    }


KIND = BoxInfoKind()
