"""Compose each job's environment from the owner's settings. Nothing in a job can add to what the owner shows."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from homing_pigeon.config.layers import ENV_PREFIX
from homing_pigeon.config.secrets import secret_values
from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.environment import JobEnvironment, Mount, Network
from homing_pigeon.execution.etc import JOB_USER, build_etc, network_files
from homing_pigeon.execution.mounts import installation_mounts, is_shown, moved_out_of_scratch, protected, system_mounts
from homing_pigeon.workspaces.exposure import JobWritable, keep_from_jobs, protect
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
    """Makes job environments. `folder` is its own, for generated files, and `private` are paths that no job may see."""

    def __init__(self, settings: Settings, folder: Path, private: Sequence[Path] = ()) -> None:
        self.sandboxed, self.folder, self._settings = settings.sandboxed, folder, settings
        self.limits = settings.security.confinement
        if not self.sandboxed:
            self._env = _without_secrets(os.environ, settings)
            return
        self.bwrap = JobWritable(settings).which("bwrap") or ""
        keep_from_jobs(filter(None, [self.bwrap]))
        remove_tree(folder)
        (folder / "etc").mkdir(parents=True)
        self._empty = folder / "empty"
        self._empty.touch()
        self._private = [settings.base_dir, *private]
        self._etc = build_etc(folder / "etc")
        system = system_mounts()
        own_python = installation_mounts(PYTHON, system)
        self._unmasked_system = [*system, *own_python]
        self._system = self._without_private(self._unmasked_system, settings)
        self._nothing_hidden = self._system == self._unmasked_system
        self._python_path = [str(PYTHON.parent)] if own_python else []
        self._env = {"PATH": self._search_path([]), "LANG": "C.UTF-8", "TMPDIR": "/tmp"}
        self._env |= {"HOME": JOB_HOME, "USER": JOB_USER, "LOGNAME": JOB_USER}
        resolve = JobEnvironment({}, "/", tuple(self._system), True, "none").resolve
        leads = {entry: resolve(entry) for entry in self._env["PATH"].split(":")}
        self._known_folders = {entry: to for entry, to in leads.items() if is_shown(Path(to), self._system)}

    def follow(self, settings: Settings, private: Sequence[Path]) -> None:
        """Use reloaded settings, and hide these paths too. What was hidden before stays hidden."""
        self._settings = settings
        if not self.sandboxed:
            self._env = _without_secrets(self._env, settings)
        elif added := [path for path in private if path not in self._private]:
            self._private = [*self._private, *added]
            self._system = self._without_private(self._unmasked_system, settings)

    @property
    def shows_only_the_system(self) -> bool:
        """If so, a sandbox made now is as good as one made later. The owner's own folders can change under it."""
        limits = self.limits
        extras = (limits.extra_ro_binds, limits.extra_rw_binds, limits.devices, limits.allowed_hosts)
        return self.sandboxed and self._nothing_hidden and not any(extras)

    def environment(
        self,
        workdir: Workdir,
        env: Mapping[str, str],
        allowed_hosts: Sequence[str] = (),
        settings: Settings | None = None,
    ) -> JobEnvironment:
        """Raises Rejection if a bind cannot be shown safely."""
        settings = settings or self._settings
        confinement = settings.security.confinement
        # Unbuffered, so that a status or a timeout shows what a script has printed so far.
        own = self._env | {"PYTHONUNBUFFERED": "1"}
        if not self.sandboxed:
            everything = Mount("/", Path("/"), writable=True)
            return JobEnvironment(
                own | {"PWD": str(workdir.path), **env}, str(workdir.path), (everything,), False, "open"
            )
        network: Network = "open" if confinement.network == "open" else "allow-list" if allowed_hosts else "none"
        mounts = [Mount("/proc", None), Mount("/dev", None, writable=True), Mount("/dev/shm", None, writable=True)]
        mounts += [Mount(target, workdir.scratch.get(target), writable=True) for target in ("/tmp", JOB_HOME)]
        mounts += [*self._system, *self._etc, *network_files(network)]
        binds = list(self._binds(settings, workdir))
        groups = [group for group in binds if not Path(group[0].target).is_relative_to(WORKDIR)]
        if binds:
            own["PATH"] = self._search_path([group[0] for group in groups])
        if workdir.offered:
            groups.append(
                protected(Mount(WORKDIR, workdir.path, workdir.writable, verified=True), workdir, self._empty)
            )
        groups.sort(key=lambda group: group[0].target.count("/"))  # so that none covers one that lies inside it
        mounts += moved_out_of_scratch([mount for group in groups for mount in group])
        if not workdir.offered:
            mounts.append(Mount(WORKDIR, workdir.path, workdir.writable))
        if workdir.lasting:
            mounts.append(Mount(SCRIPT_DIR, workdir.script_folder))
        own |= _PROXY_ENV if network == "allow-list" else {}
        return JobEnvironment(
            own | dict(env),
            WORKDIR,
            tuple(mounts),
            True,
            network,
            tuple(allowed_hosts),
            known_folders={} if groups else self._known_folders,
            guard_sockets=not confinement.allow_sockets and any(_is_read_only_folder(group[0]) for group in groups),
        )

    def with_interpreter(
        self, environment: JobEnvironment, name: str, *, owners_choice: bool, settings: Settings | None = None
    ) -> JobEnvironment:
        """Show an interpreter that is installed elsewhere, if the owner named it or has it on the runner's PATH."""
        if not self.sandboxed or environment.which(name):
            return environment
        settings = settings or self._settings
        job_writable = JobWritable(settings)
        program = Path(job_writable.which(name) or "")
        if not program.is_absolute() or ".." in program.parts:
            return environment
        if owners_choice or str(program.parent) in os.get_exec_path():
            added = installation_mounts(program, environment.mounts)
            added = [mount for mount in added if not job_writable.reaches(Path(mount.target))]
            env = {**environment.env, "PATH": f"{environment.env['PATH']}:{program.parent}"}
            return replace(environment, mounts=(*environment.mounts, *self._without_private(added, settings)), env=env)
        if is_shown(program.resolve(), environment.mounts):  # only another name for what the job can see anyway
            added = installation_mounts(program, environment.mounts, links_only=True)
            if all(mount.source and mount.source.is_symlink() for mount in added):
                return replace(environment, mounts=(*environment.mounts, *added))
        return environment

    def private_within(self, _folder: Path) -> list[Path]:
        """The runner's own paths, which must be hidden wherever they turn up."""
        return self._private if self.sandboxed else []

    def _binds(self, settings: Settings, workdir: Workdir) -> Iterator[list[Mount]]:
        """Each of the owner's binds and devices, with the mounts that protect it."""
        confinement = settings.security.confinement
        listed = [(source, target, False) for source, target in confinement.extra_ro_binds]
        listed += [(source, target, True) for source, target in confinement.extra_rw_binds]
        listed += [(device, device, True) for device in confinement.devices]
        for source, target, writable in listed:
            what = f"the bind at {target}"
            root = JobWritable(settings).real_path(source, what)
            protection = protect(root, settings, what, writable=writable, hidden=workdir.hidden, private=self._private)
            yield protected(Mount(str(target), root, writable, verified=True), protection, self._empty)

    def _without_private(self, mounts: Sequence[Mount], settings: Settings) -> list[Mount]:
        """Read-only `mounts`, with the runner's own files in them hidden."""
        result = []
        for mount in mounts:
            assert mount.source is not None
            protection = protect(mount.source, settings, mount.target, writable=False, hidden=(), private=self._private)
            result += protected(mount, protection, self._empty)
        return result

    def _search_path(self, binds: Sequence[Mount]) -> str:
        path = [*self._python_path]
        path += [f"{mount.target}/bin" for mount in binds if mount.source and (mount.source / "bin").is_dir()]
        path += [entry for entry in os.get_exec_path() if is_shown(Path(entry), [*self._system, *binds])]
        return ":".join(dict.fromkeys([*path, *_SYSTEM_PATH]))


def _is_read_only_folder(mount: Mount) -> bool:
    return not mount.writable and (mount.source is None or mount.source.is_dir())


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
