"""SIGKILL at named steps and at random: nothing runs twice, goes unanswered, is half-written or is left behind.

`KILLS=250` scales the full run of 1,000 kills, and `KILL_SEED` chooses other ones.
"""

import os

import pytest

from homing_pigeon.config.secrets import new_secret
from tests.soak.kills.control import Commands, Decisions
from tests.soak.kills.files import Applies, Edits
from tests.soak.kills.gateway import BehindGateway, GatewayItself
from tests.soak.kills.jobs import Bursts, LongBursts, SandboxedBursts, Services
from tests.soak.kills.leftovers import Leftovers
from tests.soak.kills.scenario import SETTINGS
from tests.soak.launcher import Launcher
from tests.soak.sizes import BOUNDED, full_only, sized
from tests.soak.traffic import outside_folders
from tests.support.gateways import Gateway
from tests.support.mail import needs_dovecot
from tests.support.runners import SANDBOX

pytestmark = BOUNDED

IMPORTS = [
    *("cli.main", "gateway.server", "jobs.services.supervisor", "jobs.kinds.put_files", "jobs.kinds.undo"),
    *(f"control.operations.{name}" for name in ("approvals", "box", "changes", "keys")),
    *(f"transports.{name}.transport" for name in ("email", "folder", "nats", "queue")),
]


@pytest.fixture(scope="module")
def launcher():
    with Launcher(*IMPORTS) as launcher:
        yield launcher


@pytest.fixture
def endure(report):
    def run(scenario, short, full):
        kills = sized(short, max(2, full * int(os.environ.get("KILLS", "1000")) // 1000))
        report(scenario.endure(kills, os.environ.get("KILL_SEED", "1")))

    return run


@pytest.fixture
def box(launcher, make_runner, tmp_path):
    """What a scenario is built from, for a sandboxed box on a folder that offers three of the owner's folders."""
    offers = {"project": {}, "guarded": {"hidden": ["absent/key"]}, "reviewed": {"review": True}}
    for name, offer in offers.items():
        (tmp_path / name).mkdir()
        offer.update(path=str(tmp_path / name), writable=True)
    policies = {"default": {"max_services": 1}, "careful": {"approval": "always"}}
    keys = {"additional_secrets": {"careful": new_secret()}, "key_policies": policies}
    runner = make_runner(start=False, **SETTINGS, **outside_folders(tmp_path), **keys, folders=offers, security=SANDBOX)
    return launcher, runner, tmp_path


@pytest.fixture
def behind_gateway(launcher, make_runner, tmp_path):
    keys, token = {"additional_secrets": {"web": new_secret()}}, new_secret()
    gateway = Gateway(tmp_path / "gateway", keys, env={"HOMING_PIGEON_QUEUE_TOKEN": token})
    queue = {"transports": ["queues"], "transport_queues": {"url": f"{gateway.url}/queue", "token": token}}
    with gateway.http:
        yield gateway, launcher, make_runner(start=False, **SETTINGS, **keys, **queue), tmp_path


@pytest.mark.needs("bwrap")
def test_sandboxes(endure, box):
    endure(SandboxedBursts(*box), 8, 220)


@pytest.mark.needs("bwrap")
def test_long_bursts(endure, box):
    endure(LongBursts(*box), 2, 60)


@pytest.mark.needs("bwrap")
def test_edits(endure, box):
    endure(Edits(*box), 5, 180)


@pytest.mark.needs("bwrap")
def test_applies(endure, box):
    endure(Applies(*box), 3, 120)


@pytest.mark.needs("bwrap")
def test_services(endure, box):
    endure(Services(*box), 3, 80)


@pytest.mark.needs("bwrap")
def test_control_socket(endure, box):
    endure(Decisions(*box), 3, 100)


@pytest.mark.needs("bwrap")
def test_owners_commands(endure, box):
    endure(Commands(*box), 2, 40)


def test_gateway_itself(endure, behind_gateway):
    endure(GatewayItself(*behind_gateway), 2, 60)


def test_runner_behind_a_gateway(endure, behind_gateway):
    endure(BehindGateway(*behind_gateway), 2, 40)


@pytest.mark.needs("bwrap")
def test_each_known_leftover_is_cleared(box):
    known = Leftovers(*box)
    try:
        known.kill_where_each_is_made()
    finally:
        known.launcher.end_all()


@needs_dovecot
def test_email(endure, launcher, make_runner, tmp_path, mail):
    runner = make_runner(start=False, env=mail.env, **SETTINGS, **mail.settings)
    endure(Bursts(launcher, runner, tmp_path, mail), 2, 60)


@full_only
@pytest.mark.needs("nats-server")
def test_fleet(endure, launcher, make_runner, tmp_path, broker):
    runner = make_runner(start=False, runner_id="attic", **SETTINGS, **broker.settings(fleet="home"))
    endure(Bursts(launcher, runner, tmp_path), 2, 40)
