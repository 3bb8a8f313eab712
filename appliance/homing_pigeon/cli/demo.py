"""`pigeon demo`: one job's whole journey, through a real runner and a mail server that lasts for the occasion."""

import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from homing_pigeon.config.file import write_config
from homing_pigeon.config.layers import ENV_PREFIX
from homing_pigeon.config.loading import parse_settings
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.errors import Unavailable
from homing_pigeon.text import printable
from homing_pigeon.threads import start_thread

SCRIPT = "date"
PATIENCE_SEC = 90
SHOWN_CHARS = 72


def demo() -> None:
    """Mail a sealed job to a real runner and print the verified result. Nothing leaves this machine, or stays on it."""
    if not all(map(find_spec, ("aiosmtpd", "pymap", "trustme"))):
        raise Unavailable("The demo's mail server is not installed. Run: pip install 'homing-pigeon-appliance[demo]'")
    if sys.platform != "linux":
        raise Unavailable("The runner needs Linux. On this system, use the appliance image: see INSTALL.md.")
    from homing_pigeon.cli.demo_server import private_mail
    from homing_pigeon.execution.trial import sandbox_fault

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the runner is stopped with us
    for name in [name for name in os.environ if name.startswith(ENV_PREFIX)]:
        del os.environ[name]  # they would beat the demo's config, and could name a real mailbox
    with tempfile.TemporaryDirectory(prefix="pigeon-demo-") as scratch:
        folder = Path(scratch)
        os.environ["SSL_CERT_FILE"] = str(folder / "ca.pem")
        with private_mail(folder / "ca.pem", _show_mail) as mailbox:
            _hop("mail", f"A private server is up on loopback, with TLS. Its one mailbox is {mailbox['mailbox_user']}.")
            config = mailbox | {"base_dir": str(folder / "state"), "shared_secret": new_secret()}
            config |= {"oracle_mode": "deterministic", "local_signals": False, "resources": {"enabled": False}}
            fault = sandbox_fault(parse_settings(config))
            config["security"] = {"modes": {"confinement": "off" if fault else "enforce"}}
            write_config(folder / "config.json", config)
            with _runner(folder / "config.json"):
                result = _send_job(folder / "config.json")
    _show_result(result, fault)


def _hop(who: str, what: str) -> None:
    sys.stdout.write(printable(f"{who:>9} | {what}\n"))  # in one piece, since three threads write
    sys.stdout.flush()


def _show_mail(subject: str, body: str) -> None:
    _hop("mail", f"Carrying {subject}")
    _hop("", f"and seeing only {body[:SHOWN_CHARS]}...")


@contextmanager
def _runner(config: Path) -> Iterator[None]:
    command = [sys.executable, "-m", "homing_pigeon", "run", "--config", str(config)]
    settled, ready = threading.Event(), threading.Event()
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:

        def relay_log() -> None:
            for line in process.stdout or ():
                _hop("runner", line.rstrip())
                if "ready" in line:
                    ready.set()
                    settled.set()
            settled.set()

        relay = start_thread("demo", relay_log)
        try:
            if not (settled.wait(PATIENCE_SEC) and ready.is_set()):
                raise Unavailable("The runner did not start. Its own words are above.")
            yield
        finally:
            process.terminate()
            relay.join(PATIENCE_SEC)
            process.kill()


def _send_job(config: Path) -> dict[str, Any]:
    from homing_pigeon.sender import Client

    _hop("assistant", f"Show me the clock: signing, sealing and mailing the script `{SCRIPT}`.")
    began = time.monotonic()
    with closing(Client.from_config(config)) as client:
        result = dict(client.wait(client.submit(SCRIPT), PATIENCE_SEC).members)
    _hop("assistant", f"The result came back after {time.monotonic() - began:.2f} s, and its signature is verified.")
    return result


def _show_result(result: dict[str, Any], fault: str | None) -> None:
    output = printable(result.get("stdout", "") + result.get("stderr", ""))
    print(f"\nVerified result, exit code {result['exit_code']}:\n\n{textwrap.indent(output, '    ')}")
    if result["exit_code"] != 0:
        raise Unavailable("The job should have succeeded. The runner's words above say why it did not.")
    if fault:
        print(printable(f"The job ran unsandboxed, because the sandbox cannot be used here yet: {fault}"))
    else:
        print("The job ran in the sandbox: no network, a read-only system, and no sight of your files.")
    print("Next, `pigeon init` sets this up with a real mailbox.")
