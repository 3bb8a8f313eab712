"""A job environment like the sandbox's, and a way to really run a script in it, so that predictions can be checked."""

import subprocess
from pathlib import Path

from homing_pigeon.execution.environment import JobEnvironment, Mount, Program
from homing_pigeon.execution.etc import JOB_UID

ENV = {"PATH": "/usr/bin:/bin", "HOME": "/home/job", "LANG": "C.UTF-8"}
SYSTEM = ["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/passwd", "/etc/group", "/etc/hosts"]


def program(script, interpreter=("sh",), args=()):
    return Program(tuple(interpreter), script.encode(), tuple(args))


def sandbox_environment(work=None, env=None, staged=None, network="none", allowed_hosts=()):
    mounts = [Mount(path, Path(path)) for path in SYSTEM if Path(path).exists()]
    mounts += [Mount("/proc", None), *(Mount(path, None, writable=True) for path in ("/dev", "/tmp", "/home/job"))]
    mounts.append(Mount("/work", work, writable=True))
    return JobEnvironment(ENV | (env or {}), "/work", tuple(mounts), True, network, allowed_hosts, staged or {})


def really_run(job, environment):
    """The environment's working folder must have a source, which receives the script and the staged files."""
    work = environment.host_path(environment.cwd)
    for name, content in {**environment.staged, job.file_name: job.script}.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_bytes(content)
    command = [
        "bwrap",
        "--unshare-all",
        "--die-with-parent",
        "--cap-drop",
        "ALL",
        "--clearenv",
        "--chdir",
        environment.cwd,
    ]
    command += ["--unshare-user", "--uid", str(JOB_UID)]
    for mount in environment.mounts:
        if mount.source:
            command += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
        else:
            command += [{"/proc": "--proc", "/dev": "--dev"}.get(mount.target, "--tmpfs"), mount.target]
    for name, value in environment.env.items():
        command += ["--setenv", name, value]
    command += ["--remount-ro", "/", *job.interpreter, f"{environment.cwd}/{job.file_name}", *job.args]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=False)
