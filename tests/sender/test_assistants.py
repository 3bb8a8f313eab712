import asyncio
import json
import re

from mcp import Client

from homing_pigeon.config.secrets import new_secret
from tests.support.boxes import wait_for
from tests.support.mcp_host import over_stdio


def test_printed_snippet_drives_a_real_runner(make_runner):
    secret = new_secret()
    runner = make_runner(
        additional_secrets={"chat": secret},
        recipes={"tests": {"script": "true", "description": "Runs the suite."}},
        runner_id="loft",
        security={"modes": {"audience": "enforce"}},
    )
    quiet, told = (
        runner.owner("prompt", "--key-id", "chat"),
        runner.owner("prompt", "--key-id", "chat", "--with-secret"),
    )
    assert (secret in quiet.stdout, quiet.stderr, "Runs the suite." in quiet.stdout) == (False, "", True)
    assert ("warning" in told.stderr, runner.config["shared_secret"] in told.stdout) == (True, False)
    exec(re.search(r"```python\n(.*?)```", told.stdout, re.S)[1], snippet := {})

    def exchange(*verb, **members):
        subject, body = snippet["seal"](*verb, **members)
        (runner.state / "inbox" / "message").write_text(f"{subject}\n\n{body}")
        path = runner.state / "outbox" / f"{subject.split()[-1]}.result.txt"
        wait_for(path.exists)
        return snippet["open_reply"](*path.read_text().split("\n\n"))

    result = exchange(script="echo žluť")
    assert result["stdout"] == "žluť\n"
    assert exchange("query", job_id=result["job_id"], queries=[{"op": "tail"}])["answers"][0]["lines"] == ["žluť"]


def test_mcp_tools_through_the_sdks_client(make_runner):
    runner, seen = make_runner(recipes={"hello": "echo hello"}), []

    async def converse():
        async with Client(over_stdio(runner.config_file)) as client:

            async def call(tool, **arguments):
                seen.append(result := await client.call_tool(tool, arguments))
                return result.content[0].text if result.is_error else json.loads(result.content[0].text)

            seen.extend([await client.list_tools(), client.instructions])
            await call(
                "send_files", workspace="w", files=[{"name": "a", "text": "one"}, {"name": "b", "content_b64": "/w=="}]
            )
            ran = await call("run_script", script="cat a; cp b c", workspace="w")
            fetched = (await call("fetch_files", workspace="w", names=["a", "c"]))["outputs"]
            assert (ran["stdout"], fetched[0]["text"], fetched[1]["content_b64"]) == ("one", "one", "/w==")
            assert (await call("query_job", job_id=ran["job_id"], queries=[{"op": "tail"}]))["answers"][0]["lines"] == [
                "one"
            ]
            assert (await call("run_runbook", steps=[{"name": "a", "run": "true", "check": "false"}]))["exit_code"] == 1
            assert (await call("run_recipe", recipe="hello"))["stdout"] == "hello\n"

            long = await call("run_script", script="sleep 60", wait_sec=0)
            assert long["pending"] is True
            while (await call("job_status", job_id=long["job_id"]))["state"] != "running":
                await asyncio.sleep(0.05)
            assert (await call("cancel_job", job_id=long["job_id"]))["status"] == "killed"
            assert (await call("wait_for_job", job_id=long["job_id"]))["cancelled"] is True
            assert "cannot be an id" in await call("wait_for_job", job_id="../../x")

    asyncio.run(converse())
    assert runner.config["shared_secret"] not in repr(seen)
