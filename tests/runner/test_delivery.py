import json

from tests.support.boxes import wait_for


def block_outbox(runner):
    (runner.state / "outbox").rmdir()
    (runner.state / "outbox").touch()


def outbox(runner):
    return json.loads(runner.owner("inspect", "outbox", "--json").stdout)


def test_failed_send_backs_off_is_given_up_and_can_be_retried(make_runner):
    runner = make_runner(result_resend_backoff_sec=0.05, result_stash_retention_sec=0.3)
    wait_for((runner.state / "outbox").exists)
    block_outbox(runner)
    job_id = runner.client.submit("echo kept")
    wait_for(lambda: "given up" in runner.log)
    assert all(f"trying again in {pause} s" in runner.log for pause in (0.05, 0.1))
    assert [(row["id"], row["state"]) for row in outbox(runner)] == [(job_id, "given up")]
    (runner.state / "outbox").unlink()
    assert runner.owner("inspect", "outbox", "--retry", job_id).returncode == 0
    assert runner.client.wait(job_id, 30).stdout == "kept\n"
    wait_for(lambda: outbox(runner) == [])


def test_result_past_the_size_limit_becomes_a_short_signed_one(make_runner):
    result = make_runner(max_result_bytes=5000).run("seq 10000; exit 3")
    assert (result["exit_code"], result["stdout"], "max_result_bytes" in result["stderr"]) == (3, "", True)
