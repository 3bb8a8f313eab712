"""`pigeon service install` as an ordinary user, and power cuts under a stream of jobs by mail.

Each job notes its run on a second disk that is mounted with `sync`. A cut cannot lose that note, and writing it does
not flush the disk that holds the ledger.
"""

import json
import random
import time
from types import SimpleNamespace

from homing_pigeon.config.file import write_config
from homing_pigeon.config.secrets import new_secret
from tests.soak.traffic import Traffic
from tests.support.runners import SANDBOX
from tests.support.virtual_machine import PATIENCE_SEC, SECOND_DISK
from tests.vm.marks import IN_THE_MACHINE

pytestmark = IN_THE_MACHINE

CUTS = 3
ANSWERS_BETWEEN_CUTS = 10
MOST_WAITING = 8
SCRIPTS = ["", "echo hello", "exit 3", "sleep 1", "sleep 3"]
SETTINGS = {
    "workers": 2,
    "max_job_age_sec": 86400,  # so that only the ledger stops a replay
    "security": SANDBOX | {"confinement": {"extra_rw_binds": [["/srv/runs", "/runs"]]}},
}


def install_service(machine, user, config):
    machine.run(f"""
        echo '{SECOND_DISK} /srv/runs ext4 sync,x-systemd.device-timeout=600' >>/etc/fstab
        mkdir /srv/runs; mount /srv/runs; chown {user} /srv/runs
    """)
    machine.write("box/config.json", json.dumps(config | {"base_dir": f"/home/{user}/box/state"}), user)
    said = machine.run("chmod 600 box/config.json; pigeon service install --config box/config.json", user)
    assert f"Installed and started /home/{user}/.config/systemd/user/homing-pigeon.service" in said
    machine.run("sync")


def feed(traffic, chance, until):
    deadline = time.monotonic() + PATIENCE_SEC
    while not until():
        assert time.monotonic() < deadline, f"no answer to {sorted(traffic.unanswered)}"
        if traffic.collect() < MOST_WAITING and chance:
            traffic.job(chance.choice(SCRIPTS))
        time.sleep(0.05)


def feed_until_cut(traffic, chance):
    enough = len(traffic.answers) + ANSWERS_BETWEEN_CUTS
    feed(traffic, chance, lambda: len(traffic.answers) >= enough)
    moment = time.monotonic() + chance.uniform(0, 3)
    feed(traffic, chance, lambda: time.monotonic() > moment)


def test_power_cuts_run_no_job_twice_and_leave_none_unanswered(machine, product, user, mailbox, tmp_path):
    config = mailbox.settings | SETTINGS | {"shared_secret": new_secret()}
    install_service(machine, user, config)
    write_config(tmp_path / "config.json", config | {"base_dir": str(tmp_path / "state")})
    runner = SimpleNamespace(config_file=tmp_path / "config.json", log="")
    traffic, chance = Traffic(runner, tmp_path, mailbox), random.Random(CUTS)
    try:
        for _ in range(CUTS):
            feed_until_cut(traffic, chance)
            machine.cut_power()
            machine.power_on()  # and no one logs in as the user
        feed(traffic, None, lambda: not traffic.unanswered)
        for ident in list(traffic.sent):
            traffic.repeat(ident)
        last = traffic.job("echo alive")
        feed(traffic, None, lambda: last not in traffic.unanswered)
    finally:
        machine.run("pigeon service uninstall", user)
        runner.log = machine.run("journalctl --output cat _SYSTEMD_USER_UNIT=homing-pigeon.service --since -1day")
    (tmp_path / "runs/ids").write_text(machine.run("cat /srv/runs/ids"))
    traffic.check_account()
    results = [answers[0] for answers in traffic.answers.values()]
    interrupted = [result for result in results if result.get("interrupted")]
    assert [result for result in results if result["exit_code"] not in (0, 3)] == interrupted
    assert all(answer == answers[0] for answers in traffic.answers.values() for answer in answers)
    cut_while_running = [result for result in interrupted if traffic.runs[result["job_id"]]]
    assert 0 < len(cut_while_running) <= len(interrupted) <= CUTS * SETTINGS["workers"]
    print(f"{CUTS} cuts: {len(results)} jobs answered, {len(interrupted)} as interrupted")
