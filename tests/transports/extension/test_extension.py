import json
import os
import socket
from contextlib import suppress
from datetime import UTC, datetime

import psutil
import pytest
import requests

from homing_pigeon.config.loading import load
from homing_pigeon.errors import ConfigError
from homing_pigeon.protocol.framing import Subject, join_text
from homing_pigeon.protocol.sealing import open_message, seal
from homing_pigeon.transports.interface import Outgoing
from tests.support.boxes import wait_for
from tests.support.runners import free_port
from tests.support.transports import JOB, Ends, install_hatch


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def program_of(runner):
    for child in psutil.Process(runner.process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if child.cmdline()[1:2] == ["hatch.py"]:
                return child
    return None


def test_the_manuals_extension_carries_a_job_sees_no_key_and_is_supervised(tmp_path, make_runner):
    program = install_hatch(tmp_path, port := free_port())
    assert len(program.splitlines()) <= 30
    runner = make_runner(transports=["hatch"], extensions_dir=str(tmp_path), env={"A_PRIVATE_VALUE": "mine"})
    secret, url = runner.config["shared_secret"], f"http://127.0.0.1:{port}/parcel"
    wait_for(lambda: listens(port))
    first = program_of(runner)
    given = json.dumps([first.environ(), first.cmdline(), (runner.state / "channels/hatch/runtime.json").read_text()])
    assert secret not in given
    assert "A_PRIVATE_VALUE" not in given

    first.kill()
    wait_for(lambda: program_of(runner) not in (None, first) and listens(port), "the restart")
    now = datetime.now(UTC).isoformat()
    job = {"v": 1, "type": "job", "job_id": "j1", "issued_at": now, "kind": "exec", "script": "echo carried"}
    assert requests.post(url, join_text(JOB, seal(job, secret, "j1")), timeout=30).status_code == 202
    reply = wait_for(lambda: requests.get(url, timeout=30))
    assert open_message(reply.text, "j1", load(runner.config_file).settings.keyring).payload["stdout"] == "carried\n"

    runner.stop()
    wait_for(lambda: not listens(port), "the extension to end with the runner")


def test_a_refused_extension_does_not_run_and_does_not_stop_the_runner(tmp_path, make_runner):
    install_hatch(tmp_path, port := free_port(), capabilities=[])
    runner = make_runner(transports=["file", "hatch"], extensions_dir=str(tmp_path))
    wait_for(lambda: "needs the capability listen" in runner.log)
    assert runner.run("echo still here")["stdout"] == "still here\n"
    assert not listens(port)


@pytest.mark.parametrize(("name", "nearest"), [("emial", "email"), ("queue", "queues"), ("hutch", "hatch")])
def test_a_misspelt_transport_names_the_nearest(tmp_path, name, nearest):
    install_hatch(tmp_path / "extensions", 1)
    with pytest.raises(ConfigError, match=f"Did you mean `{nearest}`"):
        Ends(tmp_path, transports=[name], extensions_dir=str(tmp_path / "extensions"))


def test_replies_that_share_a_name_are_all_kept_and_all_end_alike(tmp_path):
    install_hatch(tmp_path / "extensions", 1)
    with Ends(tmp_path, transports=["hatch"], extensions_dir=str(tmp_path / "extensions")) as ends:
        ends.transport.check()
        for verb in ("state", "result"):
            ends.transport.send(Outgoing(Subject(verb, "j1"), "text", {"name": "parcel"}))
    outbox = tmp_path / "state/channels/hatch/outbox"
    assert sorted(path.name for path in outbox.glob("*.txt")) == ["parcel.2.result.txt", "parcel.result.txt"]


def test_replies_that_were_carried_long_ago_are_removed(tmp_path):
    install_hatch(tmp_path / "extensions", 1)
    (carried := tmp_path / "state/channels/hatch/outbox/done").mkdir(parents=True)
    for name in ("old", "new"):
        (carried / f"{name}.result.txt").touch()
    os.utime(carried / "old.result.txt", (0, 0))
    with Ends(tmp_path, transports=["hatch"], extensions_dir=str(tmp_path / "extensions")) as ends:
        ends.transport.send(Outgoing(JOB.reply, "text"))
    assert [path.name for path in carried.iterdir()] == ["new.result.txt"]
