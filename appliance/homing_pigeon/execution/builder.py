"""Composing each job's scene from the owner's settings. Nothing in a job can add to what the owner shows."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from homing_pigeon.config.layers import ENV_PREFIX
from homing_pigeon.config.secrets import secret_values
from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.environment import JobEnvironment, Mount, Network
from homing_pigeon.execution.etc import JOB_USER, build_etc
from homing_pigeon.execution.mounts import installation_mounts, is_shown, masks, system_mounts
from homing_pigeon.workspaces.trees import remove_tree
from homing_pigeon.workspaces.workdir import JOB_HOME, Workdir

WORKDIR = "/work"
SCRIPT_DIR = "/job"
PROXY_PORT = 3128
PYTHON = Path(sys.executable).resolve()

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")
_PROXY_ENV = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{PROXY_PORT}")
_SHORTEST_SECRET_PART = 8


class SandboxBuilder:
    """The part of the scene that all jobs share, worked out once. `folder` is its own, for generated files."""

    def __init__(self, settings: Settings, folder: Path, private: Sequence[Path] = ()) -> None:
        self.sandboxed, self.folder = settings.sandboxed, folder
        self.limits = limits = settings.security.confinement
        if not self.sandboxed:
            self._env = _without_secrets(os.environ, settings)
            return
        remove_tree(folder)
        (folder / "etc").mkdir(parents=True)
        self._empty = folder / "empty"
        self._empty.touch()
        self._private = [path.resolve() for path in (settings.base_dir, *private)]
        open_network = limits.network == "open"
        listed = limits.allowed_hosts or any(policy.allowed_hosts for policy in settings.key_policies.values())
        self._etc = build_etc(folder / "etc", online=open_network or bool(listed), resolver=open_network)
        self._shown = system_mounts()
        own_python = installation_mounts(PYTHON, self._shown)
        self._shown += own_python
        self._offered = [Mount(str(to), source.resolve()) for source, to in limits.extra_ro_binds]
        self._offered += [Mount(str(to), source.resolve(), writable=True) for source, to in limits.extra_rw_binds]
        self._offered += [Mount(str(device), device.resolve(), writable=True) for device in limits.devices]
        self._masks = self._masks_for([*self._shown, *self._offered])
        path = [str(PYTHON.parent)] if own_python else []
        path += [f"{mount.target}/bin" for mount in self._offered if mount.source and (mount.source / "bin").is_dir()]
        path += [entry for entry in os.get_exec_path() if is_shown(Path(entry), [*self._shown, *self._offered])]
        self._env = {"PATH": ":".join(dict.fromkeys([*path, *_SYSTEM_PATH])), "LANG": "C.UTF-8", "TMPDIR": "/tmp"}
        self._env |= {"HOME": JOB_HOME, "USER": JOB_USER, "LOGNAME": JOB_USER}
        self._known_folders: dict[str, str] = {}
        if self.shows_only_the_system:  # of which no job can change any part
            resolve = self.environment(Workdir(folder, folder), {}).resolve
            leads = {entry: resolve(entry) for entry in self._env["PATH"].split(":")}
            self._known_folders = {entry: to for entry, to in leads.items() if is_shown(Path(to), self._shown)}

    @property
    def shows_only_the_system(self) -> bool:
        """If so, a sandbox made now is as good as one made later. The owner's own folders can change under it."""
        return self.sandboxed and not (self._offered or self._masks or self.limits.allowed_hosts)

    def environment(
        self, workdir: Workdir, env: Mapping[str, str], allowed_hosts: Sequence[str] = ()
    ) -> JobEnvironment:
        # Unbuffered, so that a status or a timeout shows what a script has printed so far.
        own = self._env | {"PYTHONUNBUFFERED": "1"}
        if not self.sandboxed:
            everything = Mount("/", Path("/"), writable=True)
            return JobEnvironment(
                own | {"PWD": str(workdir.path), **env}, str(workdir.path), (everything,), False, "open"
            )
        network: Network = "open" if self.limits.network == "open" else "allow-list" if allowed_hosts else "none"
        work_mount = Mount(WORKDIR, workdir.path, workdir.writable)
        mounts = [Mount("/proc", None), Mount("/dev", None, writable=True), Mount("/dev/shm", None, writable=True)]
        mounts += [Mount(target, workdir.scratch.get(target), writable=True) for target in ("/tmp", JOB_HOME)]
        mounts += [*self._shown, *self._etc, *self._offered, *self._masks, work_mount]
        if workdir.offered:
            mounts += masks(work_mount, [*workdir.hidden, *self.private_within(workdir.path)], self._empty)
        if workdir.lasting:
            mounts.append(Mount(SCRIPT_DIR, workdir.script_folder))
        own |= _PROXY_ENV if network == "allow-list" else {}
        hosts = tuple(allowed_hosts)
        return JobEnvironment(
            own | dict(env), WORKDIR, tuple(mounts), True, network, hosts, known_folders=self._known_folders
        )

    def with_interpreter(self, environment: JobEnvironment, name: str, *, owners_choice: bool) -> JobEnvironment:
        """Show an interpreter that is installed elsewhere, if the owner named it or has it on the runner's PATH."""
        if not self.sandboxed or environment.which(name) or not (found := shutil.which(name)):
            return environment
        program = Path(found)
        if not program.is_absolute() or ".." in program.parts:
            return environment
        if owners_choice or str(program.parent) in os.get_exec_path():
            added = installation_mounts(program, environment.mounts)
            env = {**environment.env, "PATH": f"{environment.env['PATH']}:{program.parent}"}
            return replace(environment, mounts=(*environment.mounts, *added, *self._masks_for(added)), env=env)
        if is_shown(program.resolve(), environment.mounts):  # only another name for what the job can see anyway
            added = installation_mounts(program, environment.mounts, links_only=True)
            if all(mount.source and mount.source.is_symlink() for mount in added):
                return replace(environment, mounts=(*environment.mounts, *added))
        return environment

    def private_within(self, folder: Path) -> list[Path]:
        """The runner's own paths in there. A file goes with its folder, since saving it anew would lift its mask."""
        inside = [path for path in self._private if path.is_relative_to(folder)] if self.sandboxed else []
        return [path.parent if path.is_file() and folder in path.parent.parents else path for path in inside]

    def _masks_for(self, mounts: Sequence[Mount]) -> list[Mount]:
        return [
            mask
            for mount in mounts
            if mount.source is not None
            for mask in masks(mount, self.private_within(mount.source), self._empty)
        ]


def _without_secrets(environ: Mapping[str, str], settings: Settings) -> dict[str, str]:
    secrets = secret_values(settings)
    long_secrets = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET_PART]
    return {
        name: value
        for name, value in environ.items()
        if not name.startswith((ENV_PREFIX, "HOMING_PIGEON_", "PYDANTIC_DISABLE_PLUGINS"))
        and value not in secrets
        and not any(secret in value for secret in long_secrets)
    }
