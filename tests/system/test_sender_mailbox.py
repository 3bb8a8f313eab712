"""A sender with a mailbox of its own, and what a sender that holds the box's login can no longer do."""

import json
import time

import pytest

from homing_pigeon.config.file import read_config
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client
from tests.support.boxes import wait_for
from tests.support.mail import AUTHSERV_ID, NEEDS_DOVECOT, OWNER, PASSWORD, SENDER, SENDER_PASSWORD, dmarc, make_mail

pytestmark = NEEDS_DOVECOT

CHAT = {"chat": {"email": True}, "trusted_senders": [OWNER], "mail_authserv_id": AUTHSERV_ID}
OWN_MAILBOX = ("--sender-mailbox", SENDER, "--sender-password-file", "-")


def plant_owners_mail(mail):
    with mail.imap() as client:
        client.append(
            "INBOX", bytes(make_mail("Hello", "/stop", headers=[dmarc(), ("Message-ID", f"<{time.time()}@a>")]))
        )


def test_a_sender_with_its_own_mailbox_gets_every_reply_there_and_no_login(mail, make_runner, tmp_path):
    runner, file = make_runner(start=False, **mail.settings, **CHAT), tmp_path / "sender.json"
    added = runner.owner("key", "add", "bot", "--sender-config", file, *OWN_MAILBOX, stdin=SENDER_PASSWORD)
    assert added.returncode == 0, added.stderr
    assert PASSWORD not in file.read_text()
    runner.start()
    with Client.from_config(file) as client:
        job_id = client.submit("echo one; echo two")
        assert client.wait(job_id, 60).members["stdout"] == "one\ntwo\n"
        assert client.status(job_id, 60)["state"] == "finished"
        assert "two" in str(client.query(job_id, [{"op": "tail", "lines": 1}], 60)["answers"])
        assert client.cancel(job_id, 60)["status"] == "finished"
    wait_for(lambda: len(mail.submitted) == 8, "the relay's record")
    assert {(sent["From"], sent["To"]) for sent in mail.submitted} == {(SENDER, mail.address), (mail.address, SENDER)}
    mail.deliver(make_mail("Hello", "/stop", headers=[dmarc()]))
    wait_for(lambda: any(sent["To"] == OWNER for sent in mail.submitted), "the answer to the owner")


def test_a_login_that_is_handed_out_stops_speaking_for_the_owner_at_once(mail, make_runner, tmp_path):
    runner = make_runner(**mail.settings, **CHAT)
    added = runner.owner("key", "add", "bot", "--sender-config", tmp_path / "sender.json", "--json")
    assert json.loads(added.stdout)["name"] == "bot"
    assert "read and delete all mail" in added.stderr
    assert read_config(tmp_path / "sender.json")["mailbox_password"] == PASSWORD
    plant_owners_mail(mail)
    wait_for(lambda: "could have planted" in runner.log or mail.submitted, "a refusal")
    assert not mail.submitted
    assert "does not take it back" in runner.owner("key", "revoke", "bot").stdout
    assert "handed out with: bot" in runner.owner("posture").stdout


def test_keys_from_before_the_record_count_as_holders_until_the_owner_says_otherwise(mail, make_runner):
    runner = make_runner(additional_secrets={"old": new_secret()}, **mail.settings, **CHAT)
    plant_owners_mail(mail)
    wait_for(lambda: "could have planted" in runner.log or mail.submitted, "a refusal")
    assert not mail.submitted
    runner.owner("key", "revoke", "old")
    assert "may be in a sender config of: old" in runner.owner("posture").stdout
    runner.stop()
    runner.reconfigure(mailbox_login_holders=[], additional_secrets={})
    runner.start()
    plant_owners_mail(mail)
    assert wait_for(lambda: mail.submitted, "the answer")[0]["To"] == OWNER


@pytest.mark.parametrize(
    ("flags", "password", "words"),
    [
        (("--sender-mailbox", OWNER), SENDER_PASSWORD, "speak as you"),
        (("--sender-mailbox", "a@elsewhere.example"), SENDER_PASSWORD, "--sender-imap"),
        (OWN_MAILBOX, PASSWORD, "password of the box's own"),
    ],
)
def test_a_mailbox_that_would_not_do_adds_no_key(mail, make_runner, tmp_path, flags, password, words):
    runner, file = make_runner(start=False, **mail.settings, **CHAT), tmp_path / "sender.json"
    refused = runner.owner("key", "add", "bot", "--sender-config", file, *flags, stdin=password)
    assert words in refused.stderr
    assert not file.exists()
    assert read_config(runner.config_file) == runner.config
