"""An image of two megabytes whose `pigeon` only idles, for deploys that need no real runner."""

import re
import shutil
import subprocess

# Python to run before `pigeon-deploy`, since this image reads no mail.
WITHOUT_MAIL = "from pigeon_deploy import proof; proof.send_job = proof.check_mailbox = len"


def stand_in_checkout(folder):
    """A checkout of version 3.0.0, whose Containerfile builds the image."""
    busybox = shutil.which("busybox")
    libraries = re.findall(r"/\S+", subprocess.run(["ldd", busybox], capture_output=True, text=True).stdout)
    for source, name in [(busybox, "bin/sh"), (busybox, "bin/sleep"), *((path, path[1:]) for path in libraries)]:
        (folder / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, folder / "root" / name)
    (folder / "root/bin/pigeon").write_text(
        "#!/bin/sh\n[ $1 = health ] && exit; trap exit TERM; /bin/sleep 9999 & wait\n"
    )
    (folder / "root/bin/pigeon").chmod(0o755)
    (folder / "Containerfile").write_text('FROM scratch\nCOPY root /\nUSER 10001:10001\nCMD ["pigeon", "run"]\n')
    (folder / "appliance/homing_pigeon").mkdir(parents=True)
    (folder / "appliance/homing_pigeon/__init__.py").write_text('__version__ = "3.0.0"\n')
    return folder
