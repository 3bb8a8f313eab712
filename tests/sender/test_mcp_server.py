"""The MCP server behaves as hosts expect, with a real runner behind it."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client, PigeonError
from homing_pigeon.sender.tools import calls
from homing_pigeon.transports.folder.channel import FolderChannel
from homing_pigeon.transports.interface import TransportError
from tests.support.boxes import wait_for
from tests.support.mcp_host import in_process, text_of
from tests.support.runners import PIGEON, Runner


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    runner = Runner(
        tmp_path_factory.mktemp("box") / "runner",
        workers=4,
        additional_secrets={"held": new_secret(), "narrow": new_secret()},
        key_policies={"held": {"approval": "always"}, "narrow": {"allowed_recipes": ["clock"]}},
        recipes={"clock": "date"},
    )
    yield runner.start()
    runner.stop()


def test_tool_list_suits_hosts_and_leaves_room(host):
    tools = host.tools()
    listed = json.dumps(tools)
    assert [word for word in ("$ref", "$defs", "anyOf") if word in listed] == []
    assert len(listed) < 16_000
    assert all({"readOnlyHint", "destructiveHint"} & tool["annotations"].keys() for tool in tools)
    (script,) = (tool for tool in tools if tool["name"] == "run_script")
    assert script["inputSchema"]["properties"]["files"]["items"]["required"] == ["name"]


@pytest.mark.parametrize("empty", [None, "", []])
def test_empty_optional_arguments_are_absent(host, empty):
    (script,) = (tool["inputSchema"] for tool in host.tools() if tool["name"] == "run_script")
    assert (
        host.call("run_script", **dict.fromkeys(script["properties"], empty) | {"script": "echo 7"})["stdout"] == "7\n"
    )


def test_empty_members_of_files_steps_and_queries_are_absent(host):
    files = [{"name": "a", "text": "", "content_b64": "YQ=="}, {"name": "b", "text": "", "content_b64": ""}]
    ran = host.call("run_runbook", steps=[{"name": "one", "run": "cat a b", "check": ""}], files=files)
    assert ran["exit_code"] == 0
    asked = host.call("query_job", job_id=ran["job_id"], queries=[{"op": "grep", "pattern": "^a$", "max_matches": ""}])
    assert asked["answers"][0]["matches"] == ["a"]


def test_unknown_arguments_are_named(host):
    assert "no argument work_space" in host.refusal("run_script", script="true", work_space="w")
    assert "content" in host.refusal("send_files", workspace="w", files=[{"name": "a", "content": "x"}])


def test_bad_values_are_named_in_plain_words(host):
    said = host.refusal("run_script", script="true", max_chars=10)
    assert said.endswith("run_script was not called. max_chars: Input should be greater than or equal to 1000.")
    assert "no / at its end" in host.refusal("write_file", workspace="w", path="src/", text="")


def test_long_output_keeps_head_and_tail_and_the_rest_can_be_had(host):
    result = host.attempt("run_script", script="seq 9000; echo trouble >&2")
    short = result.structured_content
    assert 23_000 < len(text_of(result)) <= 24_000
    assert (short["stdout"][:4], short["stdout"][-5:], short["stderr"]) == ("1\n2\n", "9000\n", "trouble\n")
    needed = int(short["shortened"].rpartition("=")[2].rstrip("."))
    whole = host.call("wait_for_job", job_id=short["job_id"], max_chars=needed)
    assert whole["stdout"].split() == [str(number) for number in range(1, 9001)]


def test_calls_run_side_by_side(host, tmp_path):
    meet = "touch {0}/{1}; until [ -e {0}/a -a -e {0}/b -a -e {0}/c ]; do sleep 0.02; done; echo {1}"
    started = [host.start("run_script", script=meet.format(tmp_path, name), timeout_sec=20) for name in "abc"]
    assert [call.result(30).structured_content["stdout"] for call in started] == ["a\n", "b\n", "c\n"]


def test_threads_that_share_a_client_each_get_their_own_answer(runner):
    job_id = runner.run("true")["job_id"]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: runner.client.status(job_id, 30), range(8)))
    assert len({answer["received_digest"] for answer in answers}) == 8


def test_progress_shows_the_last_line_and_cancelling_ends_the_job(host, runner, tmp_path):
    messages = []

    async def note(_progress, _total, message):
        messages.append(message)

    call = host.start("run_script", note, script=f"echo $$ > {tmp_path}/pid; echo compiling; exec sleep 60")
    wait_for(lambda: "Running: compiling" in messages, "progress")
    call.cancel()
    wait_for(lambda: has_ended(tmp_path / "pid"), "the job's end")


def has_ended(pid_file):
    return not psutil.pid_exists(int(pid_file.read_text()))


def test_cancelled_wait_leaves_the_job_running(host):
    job_id = host.call("run_script", script="sleep 60", wait_sec=0)["job_id"]
    waiting = host.start("wait_for_job", job_id=job_id)
    wait_for(lambda: host.call("job_status", job_id=job_id)["state"] == "running", "the start")
    waiting.cancel()
    assert host.call("wait_for_job", job_id=job_id, wait_sec=0.3)["state"] == "running"
    assert host.call("cancel_job", job_id=job_id)["status"] == "killed"


def test_server_ends_its_jobs_and_exits_when_stdin_closes(runner, tmp_path):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    call = {"name": "run_script", "arguments": {"script": f"echo $$ > {tmp_path}/pid; exec sleep 60"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": call},
    ]
    command = [*PIGEON, "mcp", "--config", runner.config_file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        print(*(json.dumps({"jsonrpc": "2.0"} | each) for each in messages), sep="\n", file=server.stdin, flush=True)
        wait_for((tmp_path / "pid").exists, "the start")
        server.stdin.close()
        assert server.wait(20) == 0
    wait_for(lambda: has_ended(tmp_path / "pid"), "the job's end")


def test_unknown_job_is_not_pending_and_an_earlier_servers_job_is_found(host, runner):
    assert "no job never-sent" in host.refusal("wait_for_job", job_id="never-sent", wait_sec=0)
    assert "no finished job" in host.refusal("query_job", job_id="never-sent", queries=[{"op": "tail"}])
    assert host.call("wait_for_job", job_id=runner.client.submit("sleep 0.3; echo late"))["stdout"] == "late\n"


def test_held_job_says_so(runner):
    with in_process(runner, "held") as host:
        held = host.call("run_script", script="true", wait_sec=0.5)
    assert (held["pending"], held["state"], "approval" in held["note"]) == (True, "held", True)


def test_rejection_is_an_error_with_the_jobs_id(runner):
    with in_process(runner, "narrow") as host:
        result = host.attempt("run_script", script="true")
    assert (result.is_error, "job rejected" in text_of(result)) == (True, True)
    assert result.structured_content["job_id"] in runner.log


def test_silent_box_is_named(make_runner, monkeypatch):
    stopped = make_runner(start=False)
    (stopped.state / "inbox").mkdir(parents=True)
    monkeypatch.setattr(calls, "STATUS_SEC", 0.05)
    with in_process(stopped) as host:
        assert "has not answered" in host.call("run_script", script="true", wait_sec=0.05)["note"]
        assert "did not say" in host.refusal("wait_for_job", job_id="other", wait_sec=0)


def test_transport_failure_after_sending_carries_the_id(runner, monkeypatch):
    def fail(*_):
        raise TransportError("The line is down.")

    with monkeypatch.context() as patch, in_process(runner) as host, Client.from_config(runner.config_file) as client:
        patch.setattr(FolderChannel, "replies", fail)
        result = host.attempt("run_script", script="echo sent")
        with pytest.raises(PigeonError, match=r"down\. Job [-0-9a-f]{36} was sent"):
            client.run("true")
    assert (result.is_error, "The line is down" in text_of(result)) == (True, True)
    assert runner.client.wait(result.structured_content["job_id"], 30).stdout == "sent\n"


@pytest.mark.parametrize("view", ["redacted", "attested"])
def test_withheld_file_is_no_empty_success(make_runner, view):
    with in_process(make_runner(max_result_view=view)) as host:
        host.call("send_files", workspace="w", files=[{"name": "a", "content_b64": "AP8A"}])
        refusal = host.refusal("fetch_files", workspace="w", names=["a"])
    assert ("a did not come" in refusal, "max_result_view" in refusal) == (True, True)


def test_missing_file_is_said(host):
    host.call("send_files", workspace="w", files=[{"name": "here", "text": "one"}])
    assert "absent did not come" in host.refusal("fetch_files", workspace="w", names=["absent"])
    assert "absent did not come" in host.call("fetch_files", workspace="w", names=["here", "absent"])["note"]
