"""A real runner, its owner's phone and its owner's mail."""

import json

import pytest

from tests.support.boxes import wait_for
from tests.support.mail import AUTHSERV_ID, OWNER, MailServer, dmarc, make_mail, needs_dovecot
from tests.support.model import FakeModel
from tests.support.telegram import STRANGER, Telegram


@pytest.fixture
def phone():
    with Telegram() as telegram:
        yield telegram


def result(runner, job_id):
    return runner.client.wait(job_id, timeout=60).members


def test_a_held_job_outlasts_a_crash_and_runs_once_on_the_owners_tap(make_runner, phone, tmp_path):
    runner = make_runner(approval="always", dri=phone.dri())
    wanted, unwanted = (runner.client.submit(f"echo ran >> {tmp_path}/{name}") for name in ("wanted", "unwanted"))
    card, _ = phone.message_with(wanted), phone.message_with(unwanted)
    phone.tap(card, "Approve", user=STRANGER)
    phone.wait_until_read()
    assert runner.client.ping()
    assert runner.client.status(wanted)["state"] == "held"
    runner.kill()
    phone.tap(card, "Approve")
    runner.start()
    assert result(runner, wanted)["exit_code"] == 0
    phone.tap(card, "Approve")
    phone.message_with("Nothing was changed")

    assert [row["job_id"] for row in json.loads(runner.owner("approve", "--json").stdout)] == [unwanted]
    assert "1| echo ran" in runner.owner("approve", unwanted, "--show").stdout
    assert runner.owner("deny", unwanted).returncode == 0
    assert result(runner, unwanted)["stderr"] == "job rejected: the owner denied it"
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"wanted": "ran\n"}


def test_a_flagged_job_blocks_no_other_and_expires_into_a_rejection(make_runner, tmp_path):
    runner = make_runner(approval="flagged", judge="advisory", approval_timeout_sec=1)
    flagged = runner.client.submit(f"test -e {tmp_path}/never && mkfs.ext4 /dev/sdzz")
    assert runner.run("echo harmless")["stdout"] == "harmless\n"
    assert result(runner, flagged)["stderr"] == "job rejected: the owner did not approve it in time"


def test_stop_ends_the_running_job_and_holds_until_resume_on_the_box(make_runner, phone, tmp_path):
    runner = make_runner(dri=phone.dri())
    running = runner.client.submit(f"touch {tmp_path}/began; sleep 600")
    wait_for((tmp_path / "began").exists)
    assert "Stopped" in phone.ask("/stop")
    assert result(runner, running)["exit_code"] == -1
    runner.kill()
    runner.start()
    assert runner.run("true")["exit_code"] == -2
    assert runner.owner("resume").stdout == "Resumed.\n"
    assert runner.run("true")["exit_code"] == 0


def test_a_question_outlasts_a_crash_in_mid_answer(make_runner, phone):
    with FakeModel("The build broke.") as model:
        runner = make_runner(dri=phone.dri(), inference=model.settings)
        job_id = runner.run("exit 3 # build")["job_id"]
        model.awake.clear()
        phone.write("Why did the build fail?")
        wait_for(lambda: model.requests)
        phone.wait_until_read()
        runner.kill()
        model.awake.set()
        runner.start()
        assert phone.message_with("The build broke.")["text"].endswith(f"From: job {job_id}")
        assert "exit code 3" in model.prompts[-1]


@needs_dovecot
def test_a_conversation_by_mail(make_runner):
    def mail(name, text, *headers, **options):
        return make_mail("About the lab", text, headers=[*headers, ("Message-ID", f"<{name}@example.net>")], **options)

    with MailServer() as server, FakeModel("Nothing ran.") as model:
        chat = {"chat": {"email": True}, "trusted_senders": [OWNER], "mail_authserv_id": AUTHSERV_ID}
        runner = make_runner(env=server.env, inference=model.settings, **server.settings, **chat)
        for unheard in (
            mail("forged-sender", "/stop", dmarc("fail")),
            mail("forged-header", "/stop", dmarc("fail"), dmarc()),
            mail("other-provider", "/stop", dmarc(authserv_id="mx.evil.example")),
            mail("stranger", "/stop", dmarc(), sender="stranger@example.net"),
            mail("away", "I am on holiday", dmarc(), ("Auto-Submitted", "auto-replied")),
            mail("spam", "Buy now", dmarc(), ("X-Spam-Flag", "YES")),
        ):
            server.deliver(unheard)

        server.smtp_failure = "451 later"
        first = mail("first", "<p>What <b>ran</b>?</p>", dmarc(), ("Reply-To", "thief@example.com"), subtype="html")
        first.add_attachment(b"unread words", "application", "pdf", filename="plan.pdf")
        server.deliver(first)
        wait_for(lambda: "could not send" in runner.log, "a failed send")
        runner.kill()
        server.smtp_failure = None
        runner.start()
        (answer,) = wait_for(lambda: server.submitted, "the answer")
        assert (answer["To"], answer["In-Reply-To"]) == (OWNER, "<first@example.net>")
        assert answer.get_content().strip() == "Nothing ran."
        (prompt,) = model.prompts
        assert all(words in prompt for words in (OWNER, "About the lab", "plan.pdf", "What ran?", "is not paused"))
        assert not any(words in prompt for words in ("<b>", "unread words"))

        thread = ("References", f"<first@example.net> {answer['Message-ID']}")
        server.deliver(mail("second", "Sure?\n\n> quoted words", dmarc(), thread))
        server.deliver(mail("elsewhere", "And today?", dmarc()))
        wait_for(lambda: len(server.submitted) == 3, "two more answers")
        assert ["What ran?" in prompt for prompt in model.prompts[1:]] == [True, False]
        assert "quoted words" not in model.prompts[1]


@needs_dovecot
def test_with_chat_addresses_a_mail_that_the_owner_wrote_to_someone_else_is_not_heard(make_runner):
    with MailServer() as server, FakeModel("Nothing ran.") as model:
        chat = {"email": True, "addresses": [" Box@Example.org", "alias@example.org"]}
        trust = {"trusted_senders": [OWNER], "mail_authserv_id": AUTHSERV_ID}
        runner = make_runner(env=server.env, inference=model.settings, chat=chat, **server.settings, **trust)
        passed_on = ([("To", "friend@example.com")], [("To", "friend@example.com"), ("Cc", "box@example.org")], [])
        for headers in passed_on:
            server.deliver(make_mail("Hello", "/stop", headers=[dmarc(), *headers]))
        for address in ("The box <BOX+lab@example.org>", "friend@example.com, alias@example.org"):
            server.deliver(make_mail("Hello", "What ran?", headers=[dmarc(), ("To", address)]))
        wait_for(lambda: len(server.submitted) == 2, "two answers")
        wait_for(lambda: runner.log.count("its To names none of chat.addresses") == len(passed_on), "the refusals")
        assert ["is not paused" in prompt for prompt in model.prompts] == [True, True]
