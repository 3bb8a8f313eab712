"""Real podman, and images that are built once and shared by every test process."""

import fcntl
import functools
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from homing_pigeon import __version__

CHECKOUT = Path(__file__).parents[2]
BASE = "localhost/pigeon-test-base"
APPLIANCE = "localhost/pigeon-test-appliance"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
PROGRAMS = ("podman", "runc", "mmdebstrap")  # for `pytest.mark.needs`

# crun refuses hybrid cgroups, and podman's default limits can exceed what a nested machine may grant.
_CONTAINERS_CONF = """\
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
"""


def _shared_folder():
    folder = Path(tempfile.gettempdir()) / f"pigeon-test-images-{os.geteuid()}"
    folder.mkdir(exist_ok=True)
    return folder


@contextmanager
def building(name):
    """Only one process at a time builds the image of this name."""
    with (_shared_folder() / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@functools.cache
def _containers_conf():
    path = _shared_folder() / "containers.conf"
    with building("conf"):
        if not path.exists() or path.read_text() != _CONTAINERS_CONF:
            path.write_text(_CONTAINERS_CONF)
    return path


def podman_env():
    """The whole environment for a process that calls podman."""
    # Health checks are run by the tests themselves, since there may be no systemd to time them.
    return os.environ | {"CONTAINERS_CONF": str(_containers_conf()), "DISABLE_HC_SYSTEMD": "true"}


def podman(*words, check=True, stdin="", timeout=900, through=(), **options):
    """`through` is a command that runs podman, and `options` go to `subprocess.run`."""
    command = [*through, "podman", "--log-level=error", *map(str, words)]
    # conmon leaves a file named `oom` in the folder that it was started from.
    options = {"env": podman_env(), "cwd": tempfile.gettempdir()} | options
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout, **options)
    assert not (check and done.returncode), f"{command}\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done


def base_command(suite, archive):
    """The command that makes a stand-in for Debian's slim image from packages, so that no image registry is needed."""
    slim = [f"--dpkgopt=path-exclude=/usr/share/{part}/*" for part in ("doc", "info", "locale", "man")]
    return ["mmdebstrap", "--quiet", "--variant=minbase", "--dpkgopt=force-unsafe-io", *slim, suite, archive]


@functools.cache
def base_image(suite="bookworm"):
    tag = f"{BASE}:{suite}"
    with building(f"base-{suite}"), tempfile.TemporaryDirectory() as folder:
        if podman("image", "exists", tag, check=False).returncode:
            subprocess.run(base_command(suite, f"{folder}/base.tar"), check=True)
            podman("import", f"{folder}/base.tar", tag)
    return tag


def trust_flags():
    """Flags for `podman build` that make pip trust what this machine trusts, without the image keeping it."""
    with building("conf"):
        (pip_conf := _shared_folder() / "pip.conf").write_text("[global]\ncert = /run/host-ca.crt\n")
    return ["--volume", f"{CA_BUNDLE}:/run/host-ca.crt:ro", "--volume", f"{pip_conf}:/etc/pip.conf:ro"]


def build_flags(suite="bookworm"):
    """Flags for `podman build` on the test base."""
    base = f"--build-arg=BASE_IMAGE={base_image(suite)}"
    return ["--layers", "--pull=never", "--network=host", base, *trust_flags()]


@functools.cache
def appliance_image(tools=False, suite="bookworm"):
    """The Containerfile, built as `make image` builds it. podman's cache redoes only what a change touches.

    Without `tools`, it leaves out the compiler, node and the rest, which take minutes to install.
    """
    tag = f"{APPLIANCE}:{'full' if tools else 'lean'}" + ("" if suite == "bookworm" else f"-{suite}")
    flags = [*build_flags(suite), f"--build-arg=VERSION={__version__}", *([] if tools else ["--build-arg=TOOLS="])]
    with building(f"appliance-{suite}"):
        podman("build", *flags, "--format=docker", "--tag", tag, CHECKOUT, timeout=1800)
    return tag
