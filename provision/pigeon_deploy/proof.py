"""Check from this computer that the mailbox works, and that the box answers through it."""

import time

from homing_pigeon.config.loading import parse_settings
from homing_pigeon.errors import PigeonError
from homing_pigeon.sender import Client
from homing_pigeon.transports.email import transport
from homing_pigeon.transports.email.account import Account
from pigeon_deploy import console
from pigeon_deploy.record import Config

WAIT_SEC = 300
# Succeeds only in a sandbox, which hides the ledger. Every view shows the exit code.
SCRIPT = "test ! -e /var/lib/pigeon/pigeon.db"


def check_mailbox(config: Config) -> None:
    """Sign in to the mailbox, so that a mistyped password is found before there is a server to pay for."""
    console.step(f"This computer {transport.check_mailbox(Account(parse_settings(config)))}")


def ask_status(config: Config) -> None:
    """Get a verified reply from a box that would refuse or hold a job."""
    console.step(f"The box may refuse or hold a job now, so a question is mailed to {config['mailbox_user']} instead")
    with Client(parse_settings(config), transport="email") as box:
        box.status("deploy-check", WAIT_SEC)
    console.step("Its verified answer came back")


def send_job(config: Config) -> None:
    console.step(
        f"Mailing a job to {config['mailbox_user']}, and waiting up to {WAIT_SEC // 60} minutes for its result"
    )
    settings, started = parse_settings(config), time.monotonic()
    with Client(settings, transport="email") as box:
        result = box.wait(box.submit(SCRIPT, interpreter=["sh"], aud=settings.runner_id), WAIT_SEC)
    if not result.ok:
        reason = "it was not sandboxed" if result.exit_code == 1 else result.stderr or f"exit code {result.exit_code}"
        raise PigeonError(f"The box answered, but the job failed: {reason}")
    console.step(f"It ran in the sandbox, and its verified result came back in {time.monotonic() - started:.1f} s")
