"""Compose a sandboxed job's environment from the owner's settings. Nothing in a job can add to what the owner shows."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.environment import JobEnvironment, Mount, Network
from homing_pigeon.execution.etc import JOB_USER, build_etc, network_files
from homing_pigeon.execution.mounts import (
    installation_mounts,
    is_shown,
    moved_out_of_scratch,
    overlaps,
    protected,
    system_mounts,
)
from homing_pigeon.execution.network.variables import with_proxy_variables
from homing_pigeon.execution.package_files import PackageFiles
from homing_pigeon.workspaces.exposure import JobWritable, is_within, keep_from_jobs, protect, route
from homing_pigeon.workspaces.trees import remove_tree
from homing_pigeon.workspaces.workdir import JOB_HOME, Workdir

WORKDIR = "/work"
SCRIPT_DIR = "/job"
PYTHON = Path(sys.executable).resolve()

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")
_RESERVED = tuple(map(Path, ("/proc", "/dev", "/etc", "/read-only", JOB_HOME, WORKDIR, SCRIPT_DIR)))
_TMP = Path("/tmp")
_SCRATCH = (Mount("/proc", None), *(Mount(at, None, writable=True) for at in ("/dev", "/dev/shm", "/tmp", JOB_HOME)))
_VARIABLES = {
    "HOME": JOB_HOME,
    "USER": JOB_USER,
    "LOGNAME": JOB_USER,
    "LANG": "C.UTF-8",
    "TMPDIR": "/tmp",
    "PYTHONUNBUFFERED": "1",  # so that a status or a timeout shows what a script has printed so far
    "LSAN_OPTIONS": "detect_leaks=0",  # AddressSanitizer's leak check needs ptrace, and would fail every run
}


class SandboxBuilder:
    """Makes job environments. It generates files in `folder`, and `private` lists the paths that no job may see."""

    def __init__(self, settings: Settings, folder: Path, private: Callable[[], Sequence[Path]] = list) -> None:
        self.folder, self.limits = folder, settings.security.confinement
        self.bwrap = JobWritable(settings).which("bwrap") or ""
        keep_from_jobs(filter(None, [self.bwrap]))
        remove_tree(folder)
        (folder / "etc").mkdir(parents=True)
        self._empty = folder / "empty"
        self._empty.touch()
        self._private_now, self._private = private, dict.fromkeys([settings.base_dir])
        self._private_at_start = self.private_paths()
        binds = [*self.limits.extra_ro_binds, *self.limits.extra_rw_binds]
        self._etc = build_etc(folder / "etc", [Mount(str(target), source) for source, target in binds])
        self._package_files = PackageFiles(Path("/etc"), folder / "etc")
        self._package_files.refresh()
        own_python = installation_mounts(PYTHON, system_mounts())
        self._python_path = [str(PYTHON.parent)] if own_python else []
        self._system = [*system_mounts(), *own_python]
        self._system_at_start = self._without_private(self._system, settings)
        self._plain_path = self._search_path([])
        resolve = JobEnvironment({}, "/", tuple(self._system_at_start), True, "none").resolve
        leads = {entry: resolve(entry) for entry in self._plain_path.split(":")}
        self._known_folders = {entry: to for entry, to in leads.items() if is_shown(Path(to), self._system)}

    @property
    def shows_only_the_system(self) -> bool:
        """Whether a job that asks for nothing gets `system_environment`."""
        limits = self.limits
        extras = (limits.extra_ro_binds, limits.extra_rw_binds, limits.devices, limits.allowed_hosts)
        return self._system_at_start == self._system and not any(extras)

    def system_environment(self, workdir: Workdir) -> JobEnvironment:
        """An environment with no proxy, none of the owner's folders, and nothing to hide."""
        network = _network(self.limits.network, has_proxy=False)
        mounts = [*_SCRATCH, *self._system, *self._etc, *network_files(network)]
        mounts.append(Mount(WORKDIR, workdir.path, writable=True))
        variables = {"PATH": self._plain_path, **_VARIABLES}
        return JobEnvironment(variables, WORKDIR, tuple(mounts), True, network, known_folders=self._known_folders)

    def private_paths(self) -> list[Path]:
        # A path that the config no longer names stays hidden, since it may still hold a secret.
        self._private.update(dict.fromkeys(self._private_now()))
        return list(self._private)

    def environment(
        self,
        workdir: Workdir,
        settings: Settings,
        env: Mapping[str, str] = {},
        hosts: Sequence[str] = (),
        *,
        with_proxy: bool = False,
    ) -> JobEnvironment:
        self._package_files.refresh()
        confinement = settings.security.confinement
        network = _network(confinement.network, has_proxy=with_proxy or bool(hosts))
        binds = [group for group in self._binds(settings, workdir) if not Path(group[0].target).is_relative_to(WORKDIR)]
        owners, work = self._place(binds, workdir)
        on_disk = workdir.scratch
        mounts = [replace(m, source=on_disk[m.target]) if m.target in on_disk else m for m in _SCRATCH]
        mounts += [*self._system_mounts(settings), *self._etc, *network_files(network), *owners, *work]
        if workdir.lasting:
            mounts.append(Mount(SCRIPT_DIR, workdir.script_folder))

        path = self._search_path([group[0] for group in binds]) if binds else self._plain_path
        if workdir.home:
            path += f":{JOB_HOME}/.local/bin"  # last, so that nothing in it stands in for an interpreter
        variables = {"PATH": path, **_VARIABLES, **env}
        read_only = [group[0] for group in binds if not group[0].writable]
        shows_read_only_folder = not workdir.writable or any(not m.source or m.source.is_dir() for m in read_only)
        environment = JobEnvironment(
            with_proxy_variables(variables, hosts) if network == "allow-list" else variables,
            WORKDIR,
            tuple(mounts),
            sandboxed=True,
            network=network,
            allowed_hosts=tuple(hosts),
            known_folders={} if overlaps(owners, self._system) else self._known_folders,
            guard_sockets=shows_read_only_folder and not confinement.allow_sockets,
        )
        return replace(environment, cwd=environment.resolve(WORKDIR)) if workdir.offered else environment

    def with_interpreter(
        self, environment: JobEnvironment, name: str, settings: Settings, *, owners_choice: bool
    ) -> JobEnvironment:
        if environment.which(name):
            return environment
        job_writable = JobWritable(settings)
        program = Path(job_writable.which(name) or "")
        if not program.is_absolute() or ".." in program.parts:
            return environment
        if owners_choice or str(program.parent) in os.get_exec_path():
            added = installation_mounts(program, environment.mounts)
            added = [mount for mount in added if not job_writable.reaches(Path(mount.target))]
            # The installation may lie in an offered folder, whose hidden paths must not show through it.
            hidden = [route(offer.path / name).real for offer in settings.folders.values() for name in offer.hidden]
            added = [mount for mount in added if mount.source and not is_within(mount.source, hidden)]
            mounts = (*environment.mounts, *self._without_private(added, settings, hidden))
            env = {**environment.env, "PATH": f"{environment.env['PATH']}:{program.parent}"}
            return replace(environment, mounts=mounts, env=env)
        if is_shown(program.resolve(), environment.mounts):  # only another name for what the job can see anyway
            added = installation_mounts(program, environment.mounts, links_only=True)
            if all(mount.source and mount.source.is_symlink() for mount in added):
                return replace(environment, mounts=(*environment.mounts, *added))
        return environment

    def _place(self, binds: list[list[Mount]], workdir: Workdir) -> tuple[list[Mount], list[Mount]]:
        """The mounts of all the owner's folders, and then what is at /work unless that is among them."""
        groups, work = binds, [Mount(WORKDIR, workdir.path, workdir.writable)]
        if workdir.offered:
            # At its own path, so that the absolute paths in a virtual environment or a git worktree stay true.
            place = str(workdir.own_path) if workdir.own_path and _is_free(workdir.own_path) else WORKDIR
            groups = [
                *binds,
                protected(Mount(place, workdir.path, workdir.writable, verified=True), workdir, self._empty),
            ]
            work = [] if place == WORKDIR else [Mount(WORKDIR, None, link=place)]
        outer_first = sorted(groups, key=lambda group: group[0].target.count("/"))
        return moved_out_of_scratch([mount for group in outer_first for mount in group]), work

    def _binds(self, settings: Settings, workdir: Workdir) -> Iterator[list[Mount]]:
        """Each of the owner's binds and devices, followed by the mounts that protect what is in it."""
        confinement = settings.security.confinement
        listed = [(source, target, False) for source, target in confinement.extra_ro_binds]
        listed += [(source, target, True) for source, target in confinement.extra_rw_binds]
        listed += [(device, device, True) for device in confinement.devices]
        for source, target, writable in listed:
            what, private = f"the bind at {target}", self.private_paths()
            root = JobWritable(settings).real_path(source, what)
            protection = protect(root, settings, what, writable=writable, hidden=workdir.hidden, private=private)
            yield protected(Mount(str(target), root, writable, verified=True), protection, self._empty)

    def _system_mounts(self, settings: Settings) -> list[Mount]:
        if self.private_paths() == self._private_at_start:
            return self._system_at_start
        return self._without_private(self._system, settings)

    def _without_private(self, mounts: Sequence[Mount], settings: Settings, hidden: Sequence[Path] = ()) -> list[Mount]:
        """The read-only `mounts`, with the runner's own files and the `hidden` paths in them masked."""
        result, private = [], self.private_paths()
        for mount in mounts:
            assert mount.source is not None
            protection = protect(mount.source, settings, mount.target, writable=False, hidden=hidden, private=private)
            result += protected(mount, protection, self._empty)
        return result

    def _search_path(self, binds: Sequence[Mount]) -> str:
        """The job's PATH."""
        path = [*self._python_path]
        path += [f"{mount.target}/bin" for mount in binds if mount.source and (mount.source / "bin").is_dir()]
        path += [entry for entry in os.get_exec_path() if is_shown(Path(entry), [*self._system, *binds])]
        return ":".join(dict.fromkeys([*path, *_SYSTEM_PATH]))


def _network(setting: str, *, has_proxy: bool) -> Network:
    if setting == "open":
        return "open"
    return "allow-list" if has_proxy else "none"


def _is_free(place: Path) -> bool:
    """Whether a folder can be mounted there without covering, or lying in, one that the sandbox needs."""
    covers_one = any(is_within(path, [place]) for path in (*_RESERVED, _TMP))
    return not (covers_one or is_within(place, _RESERVED))
