"""A deployment that release 1.0.0 made with its own `pigeon-deploy`, through a failed upgrade and a good one."""

import pytest

from homing_pigeon.sender import Client
from pigeon_deploy.recipes.layout import BOX
from tests.support.virtual_machine import PATIENCE_SEC
from tests.vm.marks import IN_THE_MACHINE

pytestmark = IN_THE_MACHINE

MIGRATES_AND_CRASHES = """#!/bin/sh
[ "$1" = run ] || exit 1
/opt/pigeon/bin/python -c '
import pathlib
from homing_pigeon.store.database import Database
Database(pathlib.Path("/var/lib/pigeon"))' && echo migrated, then ruined
exit 1
"""


@pytest.fixture(scope="module")
def old(publisher):
    checkout, image = publisher.released()
    return {"checkout": checkout, "flags": [*publisher.release("1.0.0", image), "--yes"]}


def test_the_released_version_deploys_itself(admin, computer, old):
    said = computer.deploy("ssh", *admin, "--config", computer.mail_config, *old["flags"], source=old["checkout"])
    assert "runs 1.0.0" in said
    assert computer.run_job("echo once >>note", workspace="notes", job_id="first").ok


def test_a_version_that_migrates_the_ledger_and_crashes_is_rolled_back(publisher, computer):
    broken = publisher.release("1.0.1", programs={"pigeon": MIGRATES_AND_CRASHES})
    said = computer.deploy("upgrade", *broken, "--yes", code=1)
    assert "migrated, then ruined" in said and "the ledger is as it was" in said
    assert "went back" in said and "rolled back: 1.0.0 is running" in said
    assert computer.run_job("cat note", workspace="notes").stdout == "once\n"


def test_an_upgrade_keeps_the_state(machine, publisher, computer, old):
    assert "runs 1.1.0" in computer.deploy("upgrade", *publisher.release("1.1.0"), "--yes")
    assert computer.run_job("cat note", workspace="notes").stdout == "once\n"
    with Client.from_config(computer.config_file) as box:
        assert box.status("first", PATIENCE_SEC)["state"] == "finished"
    assert machine.run(f"ls {BOX.data}") == "state\n"  # the copy of the old ledger is gone
    assert "--allow-downgrade" in computer.deploy("upgrade", *old["flags"], code=2)
    publisher.keep_images()
    computer.deploy("destroy", "--yes")
