"""A real runner and our own client, with Dovecot between them."""

import shutil

import pytest

from homing_pigeon.config.file import read_config
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.protocol.framing import Subject
from homing_pigeon.sender import Client
from tests.support.boxes import wait_for
from tests.support.mail import NEEDS_DOVECOT, make_mail
from tests.support.runners import SANDBOX

pytestmark = NEEDS_DOVECOT


@pytest.mark.needs("bwrap")
def test_a_job_runs_in_the_sandbox_and_strangers_get_nothing(mail, make_runner):
    runner = make_runner(security=SANDBOX, **mail.settings)
    mail.deliver(make_mail(str(Subject("job", "unsigned")), "echo no"))
    with Client.from_settings(read_config(runner.config_file) | {"shared_secret": new_secret()}) as stranger:
        stranger.submit("echo no")
    assert runner.run("echo hello")["stdout"] == "hello\n"
    replies = [sent for sent in mail.submitted if " result " in sent["Subject"]]
    assert [reply["In-Reply-To"] for reply in replies] == [mail.submitted[1]["Message-ID"]]


def test_a_result_that_is_too_large_for_the_server_is_replaced_by_a_short_one(mail, make_runner):
    mail.smtp_size_limit = 10_000
    result = make_runner(**mail.settings).run("seq 10000")
    assert result["exit_code"] == 0
    assert "552" in str(result)
    assert "9999" not in result.get("stdout", "")


def test_a_result_outlasts_an_smtp_outage_and_a_kill(mail, make_runner, tmp_path):
    runner = make_runner(start=False, **mail.settings)
    job_id = runner.client.submit(f"echo ran >> {tmp_path}/runs")
    mail.smtp_failure = "451 4.3.0 Try later"
    runner.start()
    wait_for(lambda: "451" in runner.log, "the failed send")
    runner.kill()
    mail.smtp_failure = None
    runner.start()
    assert runner.client.wait(job_id, 60).members["exit_code"] == 0
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_mailbox_rebuilt_under_the_runner_repeats_no_job_and_misses_none(mail, make_runner, tmp_path):
    runner = make_runner(**mail.settings)
    runner.run(f"echo ran >> {tmp_path}/runs")
    mail.stop_imap()
    shutil.rmtree(mail.maildir)
    mail.start_imap()
    mail.deliver(mail.submitted[0])
    assert runner.run("echo new")["stdout"] == "new\n"
    assert (tmp_path / "runs").read_text() == "ran\n"
