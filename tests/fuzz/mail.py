"""Targets for the text of the owner's mail, and for what a mail server says."""

import imaplib
from contextlib import suppress

from homing_pigeon.transports.email import charsets
from homing_pigeon.transports.email.imap import Wire  # with imapclient, which teaches imaplib IDLE
from homing_pigeon.transports.email.proposals import find_proposal
from homing_pigeon.transports.email.quoting import new_text, prose_lines
from tests.fuzz.inputs import fields, in_pieces


def charset(data):
    """Any label gives text that can be stored."""
    label, content = fields(data, 2)
    text = charsets.decode(content, label.decode(errors="replace"))
    assert len(text.encode()) <= 8 * len(content)


def quoted_mail(data):
    """The new text is made of the mail's own lines, in order. A mail that is only quoted proposes nothing."""
    text = data.decode(errors="replace")
    kept, lines = new_text(text), iter(line.strip() for line in text.split("\n"))
    assert all(line.strip() in lines for line in kept.split("\n") if line.strip())
    assert len("".join(prose_lines(kept))) <= len(kept)
    assert new_text("\n".join(f"> {line}" for line in text.split("\n"))) == ""


def proposal(data):
    """A script is never made up, and one that is fenced comes back exactly."""
    text = data.decode(errors="replace")
    if (found := find_proposal(text)) and not found.fault:
        assert found.script.strip() and all(line in text for line in found.script.split("\n"))
    if text.strip() and "```" not in text:
        assert find_proposal(new_text(f"Please run:\n```sh\n{text}\n```\n-- \nAda")).script == f"{text}\n"


class _Recording:
    """Stands in for the socket of a server that says this much, and hangs up."""

    def __init__(self, pieces):
        self._pieces, self.sent = filter(None, pieces), b""

    def recv(self, _size):
        return next(self._pieces, b"")

    def sendall(self, data):
        self.sent += data

    def settimeout(self, _seconds):
        pass


class _RecordedWire(Wire):
    def __init__(self, recording):
        self.sock = recording
        super().__init__("", 0, tls=False, max_literal_bytes=100)

    def open(self, *_):
        pass

    def shutdown(self):
        pass

    def _new_tag(self):
        self.tagged_commands[b"T1"] = None
        return b"T1"

    tagpre = property(lambda _self: b"T", lambda _self, _random: None)  # imaplib would pick one by chance


def _imap_session(pieces):
    recording, steps = _Recording(pieces), 0
    with suppress(imaplib.IMAP4.error, ValueError):  # which the session turns into a TransportError
        wire = _RecordedWire(recording)
        wire.sign_in("PLAIN", "login")
        wire.select()
        for steps in range(1, 4):  # noqa: B007 - it is returned
            wire.forget_notices()
            wire.await_mail(60)
    return recording.sent, steps


def imap(data):
    """The session is the same however the packets are cut, and the login is sent at most once."""
    sizes, said = fields(data, 2)
    sent, _ = whole = _imap_session([said])
    assert _imap_session(in_pieces(said, sizes)) == whole and sent.count(b"login") <= 1


_BLOCK = "```python workspace=app timeout=5\nprint(1)\n\n```\n"
SEEDS = {
    charset: [b"ISO-8859-1\0caf\xe9 \x93", b"utf-16\0\xff\xfea\0", b"utf-7\0+AGE-", b"iso-2022-jp\0\x1b$B0!\x1b(B"],
    quoted_mail: [
        f"CAUTION: external mail\n\nYes.\n{_BLOCK}\n"
        "On Mon, 5 Jan 2026 at 10:00, Ada <a@example.org>\nwrote:\n> no\nend",
        "ok\nSent from my iPhone\n-----Original Message-----\n*From:* A <a@example.org>\nSent: 1/2/26 9:00\nTo: b\n",
    ],
    proposal: [f"Run this:\n{_BLOCK}thanks", "  ````\n  ls\n  ```\n  ````\n```json\n{}\n```", "echo a\n> b\n--\n"],
    imap: [
        "\x05\x11\x03\0* OK hi\r\n* CAPABILITY IMAP4rev1 IDLE\r\nT1 OK a\r\n+ \r\nT1 OK in\r\n* 1 EXISTS\r\n"
        "T1 OK [READ-WRITE] done\r\n+ idling\r\n* 1 FETCH (BODY[] {2}\r\nab)\r\n* 1 EXPUNGE\r\n* 2 EXISTS\r\n"
        "T1 OK done\r\n* BYE now\r\n"
    ],
}
