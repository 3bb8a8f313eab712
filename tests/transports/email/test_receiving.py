"""Reading a real Dovecot mailbox."""

import os
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from homing_pigeon.errors import ConfigError
from homing_pigeon.transports.email import imap
from homing_pigeon.transports.interface import Receipt, TransportError
from tests.support.boxes import wait_for
from tests.support.mail import AUTHSERV_ID, NEEDS_DOVECOT, OWNER, PASSWORD, MailServer, dmarc, make_mail
from tests.support.mail_intake import MailEnd

pytestmark = NEEDS_DOVECOT
GATE = {"require_trusted_sender": True, "trusted_senders": [OWNER], "mail_authserv_id": AUTHSERV_ID}


def job(ident, text="{signed}", **options):
    return make_mail(f"[HOMING-PIGEON] job {ident}", text, **options)


def unread(mail):
    with mail.imap() as client:
        return client.search("UNSEEN")


def test_mail_is_pushed_and_only_ours_is_marked(mail, make_end):
    end = make_end(poll_interval_sec=3600)
    with end.receiving():
        mail.deliver(make_mail("Lunch?", "At noon"))
        mail.deliver(job("a"))
        wait_for(lambda: unread(mail) == [1])
    assert end.ids == ["a"]
    assert end.accepted[0].bodies == ("{signed}\n",)


def test_mail_that_does_not_verify_stays_unread_and_is_not_offered_again(mail, make_end):
    end = make_end()
    end.receipt = Receipt.REFUSED
    mail.deliver(job("forged"))
    assert (end.drain(), end.drain(), unread(mail)) == (["forged"], [], [1])


def test_first_start_takes_only_unread_mail_but_later_read_mail_counts(mail, make_end):
    end = make_end()
    with mail.imap() as client:
        client.append("INBOX", bytes(job("read-before")), [r"\Seen"])
        client.append("INBOX", bytes(job("stale")), msg_time=datetime.now(UTC) - timedelta(days=9))
        client.append("INBOX", bytes(job("unread")))
        assert end.drain() == ["unread"]
        client.append("INBOX", bytes(job("read-after")), [r"\Seen"])
    end.restart()
    assert end.drain() == ["read-after"]


def test_deleting_earlier_mail_skips_nothing_and_we_never_expunge(mail, make_end):
    end = make_end()
    for ident in "abc":
        mail.deliver(job(ident))
    end.drain()
    with mail.imap() as client:
        client.delete_messages([1, 2])
        client.expunge()
        client.delete_messages([3])
        mail.deliver(job("d"))
        assert end.drain() == ["d"]
        client.noop()
        assert client.search() == [3, 4]


def test_a_rebuilt_mailbox_is_looked_through_again(mail, make_end):
    end = make_end()
    for ident in "abc":
        mail.deliver(job(ident))
    end.drain()
    shutil.rmtree(mail.maildir)
    with mail.imap() as client:
        client.append("INBOX", bytes(job("c")), [r"\Seen", r"\Answered"])
        client.append("INBOX", bytes(job("new")), [r"\Seen"])
    assert end.drain() == ["new"]


def test_a_dry_look_changes_nothing(mail, make_end):
    end = make_end()
    mail.deliver(job("a"))
    assert (end.drain(consume=False), unread(mail), end.drain()) == (["a"], [1], ["a"])


def test_a_job_that_could_not_be_recorded_is_offered_again(mail, make_end, monkeypatch):
    end = make_end()
    mail.deliver(job("a"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(end, "accept", lambda _: 1 / 0)
        end.drain()
    assert end.drain() == ["a"]


def test_a_job_in_the_spam_folder_is_found(mail, make_end):
    with mail.imap() as client:
        client.append("Spam", bytes(job("a")))
    assert make_end().drain() == ["a"]


def test_a_junk_folder_with_no_flag_is_found_by_its_name(mail, make_end, monkeypatch):
    with mail.imap() as client:
        for folder in ("Junk drawer", "Junk"):
            client.create_folder(folder)
        client.append("Junk", bytes(job("a")))
    end = make_end()
    assert end.drain() == []  # a flag outranks a name
    listed = imap._Client.list_folders  # this Dovecot always has a flagged folder, which iCloud has not
    monkeypatch.setattr(imap._Client, "list_folders", lambda client: [f for f in listed(client) if f[2] != "Spam"])
    assert end.drain() == ["a"]


def test_folded_and_encoded_subjects_are_matched_on_our_side(mail, make_end):
    mail.deliver(b"Subject: =?utf-8?q?Odpov=C4=9B=C4=8F=3A_=5BHOMING-?=\r\n =?utf-8?b?UElHRU9OXQ==?= job a\r\n\r\n{}")
    mail.deliver(b"Subject: Fwd: \xe9t\xe9 [homing-pigeon]\r\n\tJOB\r\n b\r\n\r\n{}")
    assert make_end().drain() == ["a", "b"]


def test_bounces_and_replies_are_never_handed_over(mail, make_end):
    mail.deliver(job("bounced", sender="MAILER-DAEMON@example.net"))
    mail.deliver(job("away", headers=[("Auto-Submitted", "auto-replied")]))
    mail.deliver(make_mail("[HOMING-PIGEON] result a", "{signed}"))
    mail.deliver(job("from-a-program", headers=[("Auto-Submitted", "auto-generated")]))
    assert make_end().drain() == ["from-a-program"]


def test_bad_mail_blocks_nothing(mail, make_end):
    end = make_end(max_job_bytes=1000)
    mail.deliver(job("huge", "x" * 100_000))
    mail.deliver(b"Subject: [HOMING-PIGEON] job deep\r\n" + b"Content-Type: message/rfc822\r\n\r\n" * 1500)
    mail.deliver(job("good"))
    assert end.drain() == ["good"]
    assert [reason for reason, _ in end.refused] == ["too_large", "unreadable"]


def test_a_message_that_the_server_withholds_is_passed_over_in_the_end(mail, make_end, monkeypatch):
    fetch = imap.ImapSession.messages

    def all_but_the_first(session, uids):
        if 1 in uids:
            raise imap.Withheld("no")
        return fetch(session, uids)

    monkeypatch.setattr(imap.ImapSession, "messages", all_but_the_first)
    monkeypatch.setattr("homing_pigeon.threads.FIRST_PAUSE_SEC", 0.001)
    mail.deliver(job("corrupt"))
    mail.deliver(job("good"))
    end = make_end()
    with end.receiving():
        wait_for(lambda: end.ids == ["good"])
    assert (len(end.failures), end.refused[0][0]) == (3, "unreadable")


def test_a_full_mailbox_goes_newest_first_in_batches_and_no_other_body_is_fetched(mail, make_end, monkeypatch):
    mail.deliver(job("oldest"))
    for number in range(700):
        (mail.maildir / "new" / f"{2_000_000_000 + number}.junk").write_text(f"Subject: Offer {number}\n\nBuy\n")
    unread(mail)
    mail.deliver(job("newest"))
    fetch, asked = imap.ImapSession._fetch, []
    monkeypatch.setattr(imap.ImapSession, "_fetch", lambda *call: asked.append((len(call[1]), call[2])) or fetch(*call))
    assert make_end().drain() == ["newest", "oldest"]
    assert max(count for count, _ in asked) == imap.BATCH
    assert sum(count for count, section in asked if "HEADER" not in section) == 2


def test_mail_that_arrives_while_a_job_is_being_taken_is_not_missed(mail, make_end, monkeypatch):
    end = make_end()
    record = end.accept
    monkeypatch.setattr(end, "accept", lambda message: (end.ids or mail.deliver(job("b")), record(message))[1])
    with end.receiving():
        mail.deliver(job("a"))
        wait_for(lambda: end.ids == ["a", "b"])


def test_idle_is_renewed(make_end, monkeypatch):
    monkeypatch.setattr("homing_pigeon.transports.email.transport.RENEWAL_SEC", 0.05)
    end = make_end()
    with end.receiving():
        wait_for(lambda: end.beats > 3)
    assert end.failures == []


def test_a_hang_up_during_idle_is_noticed_and_mended(mail, make_end):
    end = make_end()
    with end.receiving():
        mail.stop_imap()
        try:
            wait_for(lambda: end.failures)
        finally:
            mail.start_imap()
        mail.deliver(job("a"))
        wait_for(lambda: end.ids == ["a"])
    assert all(isinstance(failure, TransportError) for failure in end.failures)


def test_a_server_without_idle_is_polled(tmp_path, monkeypatch):
    with MailServer(idle=False) as mail:
        monkeypatch.setenv("SSL_CERT_FILE", os.fspath(mail.ca_file))
        end = MailEnd(tmp_path, poll_interval_sec=0.05, **mail.settings)
        assert "polled" in end.transport.check()
        with end.receiving():
            mail.deliver(job("a"))
            wait_for(lambda: end.ids == ["a"])


def test_starttls(mail, make_end, monkeypatch):
    monkeypatch.setattr(imap, "STARTTLS_PORT", mail.starttls_imap_port)
    mail.deliver(job("a"))
    assert make_end(imap_port=mail.starttls_imap_port).drain() == ["a"]


def test_a_wrong_password_is_named_and_not_shown(make_end):
    with pytest.raises(TransportError, match=r"refused the sign-in .* mailbox_password") as refusal:
        make_end(mailbox_password=PASSWORD + "é").transport.check()
    assert PASSWORD not in str(refusal.value)


@pytest.mark.parametrize("required", [True, False])
def test_an_untrusted_certificate_is_refused(make_end, monkeypatch, required):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(TransportError, match="SSL_CERT_FILE"):
        make_end(mail_tls_required=required).drain()


def test_the_gate_lets_through_only_listed_senders_that_passed_dmarc(mail, make_end):
    mail.deliver(job("stranger", sender="other@example.net", headers=[dmarc()]))
    mail.deliver(job("forged", headers=[dmarc("fail"), dmarc()]))
    mail.deliver(job("good", headers=[dmarc()]))
    end = make_end(**GATE)
    assert end.drain() == ["good"]
    assert [reason for reason, _ in end.refused] == ["untrusted_sender"] * 2


def test_a_gate_that_cannot_work_stops_the_start(make_end):
    with pytest.raises(ConfigError, match="mail_authserv_id"):
        make_end(**GATE | {"mail_authserv_id": ""})
