"""A host for the recipes: a real sshd whose commands run in a sandbox that has its own /etc and /var/lib.

Scripts stand in for systemctl, podman and ss. The tests in tests/vm have the real ones.
"""

import json
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

from tests.support.sshd import sshd, write_script

PROGRAMS = ("sshd", "ssh", "bwrap", "/usr/bin/python3")  # for `pytest.mark.needs`; it also needs root

# An image whose id is in the file `broken` is never healthy, and restarts each time that someone looks.
_IS_BROKEN = 'grep -qsFf "$HOST/broken" /etc/systemd/system/pigeon-appliance.service'
_SCRIPTS = {
    "systemctl": """
        echo "$*" >>"$HOST/calls"
        if [ "$1" = show ]; then wc -l <"$HOST/calls"; fi
        if [ "$1" = restart ] && [ -e "$HOST/on-start" ]; then sh "$HOST/on-start"; fi
    """,
    "podman": f"""
        if [ "$1" = exec ]; then ! {_IS_BROKEN} && echo healthy; exit; fi
        case "$*" in *--entrypoint\\ python3*)
            while [ "$1" != -I ]; do shift; done
            data=/var/lib/pigeon-appliance
            exec /usr/bin/python3 $(echo "$*" | sed "s| /state| $data/state|; s| /copies| $data/ledger-copies|g")
        esac
    """,
    "ss": 'cat "$HOST/listeners"',
    "sync": ":",
}


@contextmanager
def scripted_host(folder):
    """Yields a login to it. Its /etc and /var/lib are `etc` and `lib` in `folder`."""
    for path in ("etc/systemd/system", "lib"):
        (folder / path).mkdir(parents=True)
    for name, text in _SCRIPTS.items():
        write_script(folder / "bin" / name, text)
    for name in ("passwd", "group"):
        shutil.copy(f"/etc/{name}", folder / "etc")
    sandbox = [
        *("bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--unshare-net", "--cap-add", "CAP_CHOWN"),
        *("--cap-add", "CAP_FOWNER", "--cap-add", "CAP_DAC_OVERRIDE", "--bind", folder, folder),
        *("--bind", folder / "etc", "/etc", "--bind", folder / "lib", "/var/lib"),
        *("--tmpfs", "/run", "--dir", "/run/systemd/system"),
    ]
    with sshd(folder, {"PATH": f"{folder}/bin:{os.defpath}:/usr/sbin", "HOST": folder}, sandbox) as login:
        yield login


def files(folder):
    return {path.relative_to(folder) for part in ("etc", "lib") for path in (folder / part).rglob("*")}


def break_release(folder, flags):
    """Make the image of the release that these flags deploy unhealthy on this host."""
    manifest = json.loads(Path(flags[flags.index("--mirror") + 1], "release.json").read_text())
    (folder / "broken").write_text("".join(f"{image['id']}\n" for image in manifest["images"].values()))


def running_version(folder):
    """The version of the generation whose unit is installed."""
    installed = (folder / "etc/systemd/system/pigeon-appliance.service").read_text()
    generation = re.search(r"/etc/pigeon-appliance/\w+", installed)[0]
    return json.loads((folder / generation[1:] / "about.json").read_text())["version"]
