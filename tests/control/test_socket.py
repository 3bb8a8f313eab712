"""The control API itself: its types, its guards, and how a command finds the box."""

import json
import signal
import socket
import stat
import sys

import pytest

from homing_pigeon.config.file import write_config
from homing_pigeon.control import client as client_module
from homing_pigeon.control import wire
from homing_pigeon.control.client import ControlClient
from homing_pigeon.control.operations import box as box_operations
from homing_pigeon.control.operations import jobs
from homing_pigeon.errors import UsageError
from homing_pigeon.store.database import Database
from homing_pigeon.store.pause import is_paused
from tests.support.boxes import base_config, make_box

pytestmark = pytest.mark.needs("bwrap")


def exchange(box, line):
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as reader:
        with wire.socket_address(box.state) as address:
            connection.connect(address)
        assert "version" in wire.read_message(reader)
        connection.sendall(line)
        return wire.read_message(reader)


def test_the_socket_is_private_and_works_from_a_long_path(box):
    assert stat.S_IMODE((box.state / wire.SOCKET_NAME).stat().st_mode) == 0o600
    client = ControlClient(box.config_file)
    status = client.call(box_operations.status)
    assert (client.runner, status.running, status.state_folder) == ("running", True, box.state)


def test_output_comes_in_ranges_byte_for_byte(box):
    job_id = box.run(r"printf 'ab\377\000cdef'")["job_id"]
    chunk = ControlClient(box.config_file).call(jobs.output, job_id, "stdout", 1, 4)
    assert (chunk.start, chunk.data, chunk.end, chunk.finished) == (1, b"b\xff\0c", 5, True)


def test_jobs_come_in_filtered_pages(box):
    client = ControlClient(box.config_file)
    for number in range(5):
        box.run(f"exit {number % 2}", job_id=f"paged-{number}")
    first = client.call(jobs.list_jobs, 2, status="ok", key="default", text="PAGED")
    last = client.call(jobs.list_jobs, 2, first.older, status="ok", text="paged")
    assert [job.job_id for job in first.jobs + last.jobs] == ["paged-4", "paged-2", "paged-0"]
    assert last.older is None
    with pytest.raises(UsageError, match="running"):
        client.call(jobs.list_jobs, status="asleep")


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        (b"not json", "cannot read"),
        (b"[]", "cannot read"),
        (b"[" * 100_000, "cannot read"),
        (b" " * (wire.MAX_REQUEST_BYTES - 1) + b"{", "over"),
        ({"operation": "control.operations.box.nothing"}, "no operation"),
        ({"operation": "control.operations.jobs.summarize"}, "no operation"),
        ({"operation": "cli.main.main"}, "no operation"),
        ({"operation": "control.operations.box.pause", "arguments": {"hard": True}}, "hard"),
        ({"operation": "control.operations.box.pause", "arguments": []}, "object"),
        ({"operation": "control.operations.jobs.stop", "arguments": {"job_id": 7}}, "job_id"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_a_named_error(box, request_, named):
    line = request_ if isinstance(request_, bytes) else json.dumps(request_).encode()
    reply = exchange(box, line[: wire.MAX_REQUEST_BYTES] if len(line) >= wire.MAX_REQUEST_BYTES else line + b"\n")
    assert (reply["exit_code"], named in reply["error"]) == (2, True), reply


def test_a_sandboxed_job_does_not_see_the_socket_in_an_offered_folder(box, owner):
    owner(box, "config", "set", "folders.home.path", box.state.parent)
    result = box.run("ls -A state; ls", workspace="home")
    assert (result["exit_code"], result["stdout"]) == (0, "state\n")


def test_a_job_without_a_sandbox_is_turned_away(make_runner):
    runner = make_runner(env={"PYTHONPATH": ":".join(sys.path)})
    result = runner.run(f"{sys.executable} -m homing_pigeon pause --config {runner.config_file}")
    assert (result["exit_code"], "A job may not" in result["stderr"]) == (1, True)
    assert runner.run("true")["exit_code"] == 0


def test_a_runner_that_hangs_is_not_reported_as_paused(box, owner, monkeypatch):
    monkeypatch.setattr(client_module, "GREETING_TIMEOUT_SEC", 0.2)
    box.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(owner.Refused, match=r"recorded, but the runner .* does not answer"):
            owner(box, "pause")
    finally:
        box.process.send_signal(signal.SIGCONT)
    monkeypatch.setattr(client_module, "GREETING_TIMEOUT_SEC", 15)
    assert "paused" in box.run("true")["stderr"]
    owner(box, "resume")


COMMANDS = [("pause",), ("resume",), ("jobs",), ("approve",), ("stop", "a"), ("key", "revoke", "default"), ("ask", "?")]


@pytest.mark.parametrize(
    "words", [*COMMANDS, ("alerts",), ("workspace", "list"), ("backup", "-"), ("recover",)], ids=" ".join
)
def test_where_there_is_no_box_a_command_fails_and_makes_none(owner, tmp_path, words):
    write_config(tmp_path / "config.json", base_config(tmp_path))
    with pytest.raises(owner.Refused, match=r"(?s)no box here.*pigeon-deploy exec"):
        owner(tmp_path / "config.json", *words)
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]


def test_looking_at_a_new_config_makes_no_box(owner, tmp_path):
    write_config(config := tmp_path / "config.json", base_config(tmp_path))
    assert "only what the file says" in owner(config, "posture")
    assert "only what the file says" in owner(config, "key", "list")
    assert "no runner has used" in owner(config, "doctor")
    with pytest.raises(owner.Refused, match="no box here"):
        owner(config, "pause")


@pytest.mark.parametrize("marked", [True, False], ids=["marked", "from 1.0.0"])
def test_a_deployed_boxs_config_never_leads_to_a_box_on_this_machine(owner, tmp_path, marked):
    local = make_box(tmp_path)
    write_config(config := tmp_path / "attic/config.json", base_config(tmp_path, _deployment="attic" * marked))
    if not marked:
        write_config(tmp_path / "attic/record.json", {"format": 1, "name": "attic", "kind": "ssh"})
    with pytest.raises(owner.Refused, match="pigeon-deploy exec --name attic --"):
        owner(config, "pause")
    (check,) = json.loads(owner(config, "doctor", "--json"))
    assert check["status"] == "fail"
    assert "pigeon-deploy exec --name attic --" in check["detail"]
    assert "Not in force" in owner(config, "config", "set", "workers", "2")
    assert not is_paused(local.db)


def test_another_boxs_config_with_the_same_state_folder_is_refused(box, owner, tmp_path):
    write_config(other := tmp_path / "config.json", base_config(tmp_path, base_dir=str(box.state)))
    with pytest.raises(owner.Refused, match="does not hold one of its keys"):
        owner(other, "pause")
    write_config(other, box.config)
    assert "JOB ID" in owner(other, "jobs") or "No jobs" in owner(other, "jobs")
    assert "reads another file" in owner(other, "config", "set", "workers", "2")


def test_a_mistyped_config_path_does_not_lead_to_the_default_box(owner, tmp_path):
    default = Database(tmp_path / "default-state")
    with pytest.raises(owner.Refused, match="no config at"):
        owner(tmp_path / "confg.json", "pause")
    assert not is_paused(default)
