"""An assistant that has only mail: a readable key, notices of bad signatures, and scripts proposed in plain text."""

import contextlib
import io
import json
import re
import textwrap

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.protocol.framing import Subject
from homing_pigeon.protocol.signing import sign
from homing_pigeon.sender import Client
from tests.support.boxes import wait_for
from tests.support.mail import AUTHSERV_ID, NEEDS_DOVECOT, OWNER, dmarc, make_mail

pytestmark = NEEDS_DOVECOT

ME = "me@example.com"
PROPOSALS = {"trusted_senders": [OWNER], "mail_authserv_id": AUTHSERV_ID}


def keys(**policies):
    return {"additional_secrets": {name: new_secret() for name in policies}, "key_policies": policies}


def sent_with(mail, words):
    return wait_for(lambda: [sent for sent in mail.submitted if words in sent.get_content()], words)[0]


def test_the_prompt_teaches_mail_that_survives_a_client_and_gets_a_readable_reply(mail, make_runner):
    runner = make_runner(job_encryption=True, **mail.settings, **keys(chat={"readable": True, "notify": ME}))
    prompt = runner.owner("prompt", "--key-id", "chat", "--with-secret")
    assert "providers on both sides" in prompt.stderr
    assert "providers on both sides" in runner.owner("posture").stdout
    code = re.search(r"```python\n(.*?)```", prompt.stdout, re.S)[1]
    assert len(code.splitlines()) <= 10
    assert len(prompt.stdout) < 1400  # docs/email.md gives its size in tokens
    exec(code, snippet := {})

    def send(*verb, **members):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            snippet["mail"](*verb, **members)
        subject, body = printed.getvalue().splitlines()
        mail.deliver(make_mail(subject, textwrap.fill(body.replace('"', "\u201d").replace("'", "\u2019"), 40)))
        return subject.split()[-1]

    job_id = send(script='printf \'%s\\n\' "said  \\"žluť\\"" $((1 + 2)) 2>&1')
    reply = sent_with(mail, '\nsaid  "žluť"\n3\n')
    assert (reply["To"], reply["Subject"]) == (ME, str(Subject("result", job_id)))
    assert "\nexit_code: 0\n" in reply.get_content()
    assert runner.owner("verify", "--key-id", "chat", stdin=reply.as_string()).returncode == 0
    send("status", job_id=job_id)
    sent_with(mail, 'state: "finished"')


def test_each_command_that_makes_a_key_readable_says_who_can_read(mail, make_runner):
    runner = make_runner(start=False, **mail.settings, **keys(one={}, two={}))
    for words in (
        ("key", "add", "new", "--policy", '{"readable": true}'),
        ("key", "set", "one", "--policy", '{"readable": true}'),
        ("config", "set", "key_policies.two.readable", "true"),
    ):
        assert runner.owner(*words).stderr.count("providers on both sides") == 1, words


def test_only_a_readable_key_may_go_unsealed_and_the_client_reads_its_replies(mail, make_runner):
    runner = make_runner(max_result_view="summary", **mail.settings, **keys(chat={"readable": True}, other={}))

    def run(key, **options):
        with Client.from_config(runner.config_file, key_id=key, **options) as client:
            return client.wait(client.submit("echo $((40 + 2))%"), 60).members

    assert "not sealed" in run("other", cleartext=True)["stderr"]
    assert run("chat", cleartext=True)["stdout_bytes"] == 4
    sent_with(mail, "\nstdout_bytes: 4\n")
    assert run("chat")["exit_code"] == 0
    wait_for(lambda: len(mail.submitted) == 6, "the relay's record")
    assert "hp_enc" in mail.submitted[-1].get_content()
    assert not any("42%" in sent.get_content() for sent in mail.submitted)  # base64 has no %


def test_only_the_registered_address_hears_of_a_bad_signature_and_only_a_few_times(mail, make_runner):
    runner = make_runner(**mail.settings, **keys(chat={"notify": ME}, quiet={}))

    def forge_then_run(names):
        for name in names:
            job = {"key_id": name, "reply_to": "stranger@example.com", "script": "words of a stranger"}
            mail.deliver(make_mail(str(Subject("job", "words.example")), sign(job, "wrong")))
        runner.run("true")

    def notices():
        return [sent for sent in mail.submitted if sent["To"] != mail.address]

    forge_then_run(["quiet", "unknown", *["chat"] * 5])
    wait_for(lambda: len(notices()) >= 3, "the notices")
    runner.stop()
    runner.start()
    forge_then_run(["chat"])
    runner.stop()  # which sends what is queued
    assert [notice["To"] for notice in notices()] == [ME] * 3
    assert "no key of ours made its signature" in notices()[0].get_content()
    assert "words" not in notices()[0]["Subject"] + notices()[0].get_content()


def test_a_proposal_is_held_whatever_mail_says_and_its_result_goes_to_the_thread(mail, make_runner, tmp_path):
    policy = {"approval": "off", "allowed_workspaces": ["notes"]}
    chat = {"chat": {"email": True, "proposals": "chat"}, "job_encryption": True, "max_result_view": "redacted"}
    runner = make_runner(**mail.settings, **PROPOSALS, **chat, **keys(chat=policy))
    secret = runner.config["shared_secret"]

    def write(text, verdict="pass", name="next"):
        headers = [dmarc(verdict), ("Message-ID", f"<{name}@example.net>"), ("Reply-To", "stranger@example.com")]
        mail.deliver(make_mail("Run this", text, headers=headers))

    write(f"```sh\ntouch {tmp_path}/forged\n```", "fail")
    for _ in range(2):
        write(f"```sh workspace=notes\necho ran >> {tmp_path}/runs; echo $((40 + 2))x {secret}\n```", name="first")
    job_id = re.search(r"mail-\w+", sent_with(mail, "is held as job").get_content())[0]
    write(f"/approve {job_id}")
    sent_with(mail, "Use the buttons")
    write("```sh workspace=other\ntrue\n```")
    sent_with(mail, "allowed_workspaces")
    runner.stop()
    runner.start()
    assert [held["job_id"] for held in json.loads(runner.owner("approve", "--json").stdout)] == [job_id]
    assert "UNSIGNED mail from" in runner.owner("approve", job_id, "--show").stdout
    assert not (tmp_path / "runs").exists()
    runner.owner("approve", job_id)
    result = sent_with(mail, "\n42x [REDACTED:")
    assert (result["Subject"], result["In-Reply-To"]) == ("Re: Run this", "<first@example.net>")
    assert {sent["To"] for sent in mail.submitted} == {OWNER}
    assert ((tmp_path / "runs").read_text(), (tmp_path / "forged").exists()) == ("ran\n", False)


def test_turning_proposals_on_does_not_clear_a_key_that_may_hold_the_login(mail, make_runner):
    runner = make_runner(**mail.settings, **PROPOSALS, **keys(chat={}))
    runner.run("true")
    runner.stop()
    runner.reconfigure(chat={"proposals": "chat"})
    runner.start()
    mail.deliver(make_mail("Run this", "```sh\ntrue\n```", headers=[dmarc()]))
    wait_for(lambda: "could have planted" in runner.log, "the refusal")
    assert json.loads(runner.owner("approve", "--json").stdout) == []
