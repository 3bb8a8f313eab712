"""Finding an extension, admitting it under `extension_review`, and keeping its entry running."""

import json
import logging
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from homing_pigeon.atomic import write_atomically
from homing_pigeon.config.loading import Loaded
from homing_pigeon.config.settings import Settings
from homing_pigeon.extensions import RUNTIME_VARIABLE, SECRET_VARIABLE
from homing_pigeon.extensions.manifest import MANIFEST, Manifest, read_manifest
from homing_pigeon.extensions.manifest import ExtensionRefused as ExtensionRefused
from homing_pigeon.extensions.review.folder import review_folder
from homing_pigeon.extensions.supervision import ExtensionProgram, keep_running
from homing_pigeon.workspaces.exposure import JobWritable, keep_from_jobs

log = logging.getLogger(__name__)

_INHERITED = ("HOME", "TZ", "SSL_CERT_FILE", "USERPROFILE", "LOCALAPPDATA")  # the last two are Windows' HOME


@dataclass(frozen=True)
class Extension:
    folder: Path
    manifest: Manifest
    base_dir: Path
    strictness: str
    job_writable: JobWritable
    config_files: Sequence[Path] = ()

    @property
    def name(self) -> str:
        return self.manifest.name

    def findings(self) -> list[str]:
        return review_folder(self.folder, self.manifest, self.base_dir, self.config_files, self.job_writable.which)

    def admit(self) -> None:
        """Review the extension, and raise ExtensionRefused if it fails under `enforce`."""
        findings = self.findings() if self.strictness != "off" else []
        if findings and self.strictness == "enforce":
            more = f" (and {len(findings) - 1} more)" if findings[1:] else ""
            raise ExtensionRefused(
                f"the extension {self.name} is refused: {findings[0]}{more}. See `pigeon inspect review`."
            )
        for finding in findings:
            log.warning("the extension %s fails review, which is advisory: %s", self.name, finding)


def files_behind(loaded: Loaded) -> list[Path]:
    return [loaded.path, *loaded.secret_files]


def open_extension(folder: Path, settings: Settings, config_files: Sequence[Path] = ()) -> Extension:
    """Read an extension's manifest, without reviewing its code."""
    manifest, job_writable = read_manifest(folder), JobWritable(settings)
    return Extension(folder, manifest, settings.base_dir, settings.extension_review, job_writable, config_files)


def installed(settings: Settings) -> list[Path]:
    root = settings.extensions_folder
    try:
        return sorted(folder for folder in root.iterdir() if os.path.lexists(folder / MANIFEST))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise ExtensionRefused(f"cannot read {root}: {error.strerror}. Check extensions_dir.") from None


def find_folder(name: str, settings: Settings) -> Path | None:
    """The folder of that name, or else the first whose manifest has it."""
    for folder in sorted(installed(settings), key=lambda folder: folder.name != name):
        with suppress(ExtensionRefused):
            if folder.name == name or read_manifest(folder).name == name:
                return folder
    return None


def load_extension(
    name: str, settings: Settings, kind: str | None = None, config_files: Sequence[Path] = ()
) -> Extension:
    """Find, open and review an extension by name. Raises ExtensionRefused if it cannot be used."""
    if (folder := find_folder(name, settings)) is None:
        raise ExtensionRefused(f"there is no extension {name}: no {settings.extensions_folder / name / MANIFEST}")
    try:
        extension = open_extension(folder, settings, config_files)
    except ExtensionRefused as fault:
        raise ExtensionRefused(f"the extension {name} is refused: {fault}") from None
    if extension.name != name or kind not in (None, extension.manifest.kind):
        found = f"the {extension.manifest.kind} {extension.name}"
        raise ExtensionRefused(f"the extension {name} is refused: its manifest describes {found}")
    extension.admit()
    return extension


def verdicts(loaded: Loaded) -> list[dict[str, Any]]:
    """Review each installed extension now, and say what the runner does with it."""
    settings, rows = loaded.settings, []
    for folder in installed(settings):
        try:
            extension = open_extension(folder, settings, files_behind(loaded))
            name, kind, findings = extension.name, str(extension.manifest.kind), extension.findings()
        except ExtensionRefused as fault:
            name, kind, findings = folder.name, None, [str(fault)]
        enabled = name in settings.transports or (name in settings.sensors and settings.sensors[name].enabled)
        verdict = "passed"
        if findings:
            verdict = "refused" if kind is None or settings.extension_review == "enforce" else "flagged"
        rows.append({"name": name, "kind": kind, "enabled": enabled, "verdict": verdict, "findings": findings})
    return rows


def run_extension(
    extension: Extension, placeholders: Mapping[str, str], stop: threading.Event, secret: str | None = None
) -> None:
    """Keep the entry running until `stop` is set. `placeholders` fills `{name}` in it; `{python}` is built in."""
    argv = list(extension.manifest.entry)
    if not argv:
        raise ExtensionRefused(f"the extension {extension.name} has no entry; add one to its {MANIFEST}")
    for name, value in {"python": sys.executable, **placeholders}.items():
        argv = [word.replace(f"{{{name}}}", value) for word in argv]
    if (extension.folder / argv[0]).is_file():
        argv[0] = str(extension.folder / argv[0])
    elif argv[0] != sys.executable:  # the runner's own Python is read-only to jobs
        if (program := extension.job_writable.which(argv[0])) is None:
            raise ExtensionRefused(f"the extension {extension.name} needs {argv[0]}, installed where no job can write")
        argv[0] = program
    search_path = extension.job_writable.search_path()
    keep_from_jobs([argv[0], *search_path])
    env = {
        "PATH": os.pathsep.join(search_path),
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    env |= {name: os.environ[name] for name in _INHERITED if name in os.environ}
    if "runtime_config" in placeholders:
        env[RUNTIME_VARIABLE] = placeholders["runtime_config"]
    if secret:
        env[SECRET_VARIABLE] = secret
    keep_running(
        ExtensionProgram(extension.name, argv, env, extension.folder, secret), lambda: _prepare(extension), stop
    )


def run_sense(extension: Extension, settings: Settings, inbox: Path, stop: threading.Event) -> None:
    sensor = settings.sensors[extension.name]
    key = next(key for key in settings.keyring if key.answers_to(sensor.key_id))
    for name in sensor.tunables.keys() - extension.manifest.tunables.keys():
        known = ", ".join(extension.manifest.tunables) or "none"
        log.warning("sensors.%s.tunables.%s is not in its manifest, which has: %s", extension.name, name, known)
    home = settings.base_dir / "senses" / extension.name
    (home / "data").mkdir(mode=0o700, parents=True, exist_ok=True)
    runtime = {
        "api_version": 1,
        "name": extension.name,
        "key_id": key.name,
        "runner_id": settings.runner_id,
        "inbox": str(inbox),
        "data_dir": str(home / "data"),
        "tunables": extension.manifest.tunables | sensor.tunables,
    }
    write_atomically(home / "runtime.json", json.dumps(runtime, indent=2).encode())
    run_extension(extension, {"runtime_config": str(home / "runtime.json")}, stop, key.secret)


def _prepare(extension: Extension) -> None:
    """Review the extension again before each start, since its files may have changed since the last."""
    if extension.strictness == "enforce":
        extension.admit()
        for cached in extension.folder.rglob("__pycache__/*.pyc"):  # Python would prefer it to the reviewed source
            cached.unlink()
