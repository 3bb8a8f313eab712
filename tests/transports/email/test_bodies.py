"""What mail clients do to a job, and what strangers can do to a parser."""

import html
import re
import textwrap
from base64 import encodebytes
from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.protocol.errors import Unverified
from homing_pigeon.protocol.keys import Key, Keyring
from homing_pigeon.protocol.sealing import open_message, seal
from homing_pigeon.protocol.signing import sign
from homing_pigeon.transports.email.bodies import MAX_BODIES, candidate_bodies
from homing_pigeon.transports.email.conversation import read_owner_mail
from homing_pigeon.transports.email.parsing import Unreadable, parse_mail, subject_of, thread_of
from homing_pigeon.transports.email.posting import compose
from homing_pigeon.transports.email.trust import is_from_a_person, sender_of
from tests.support.mail import OWNER, make_mail

KEY = Key("default", new_secret())
JOB = {"job_id": "a", "script": "echo 'café <b> & more'; " * 20}
SEALED, SIGNED = seal(JOB, KEY.secret, "a"), sign(JOB, KEY.secret)
PACKED = bytes(make_mail("s", SEALED, cte="quoted-printable"))


def pieces(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def with_part(text, method, *content, **options):
    mail = make_mail("s", text)
    getattr(mail, method)(*content, **options)
    return mail


def among_many_attachments():
    mail = make_mail("s", "See attached")
    for number in range(20):
        mail.add_attachment(f"{{{number}}}")
    mail.add_attachment(SEALED)
    return mail


def flowed(text):
    return make_mail(
        "s", " \n".join(f" {line}" for line in pieces(text, 60)), params={"format": "Flowed", "DelSp": "Yes"}
    )


CLIENTS = {
    "quoted-printable": make_mail("s", SEALED, cte="quoted-printable"),
    "flowed": flowed(SEALED),
    "flowed cleartext": flowed(SIGNED),
    "quoted twice": make_mail("s", textwrap.indent("\n".join(pieces(SEALED, 70)), "> > ")),
    "utf-16": make_mail("s", SEALED.encode("utf-16"), maintype="text", subtype="plain", params={"charset": "utf-16"}),
    "latin-1 cleartext": make_mail("s", SIGNED, charset="iso-8859-1"),
    "unknown charset": b"Content-Type: text/plain; charset=x-user\r\n\r\n\xff" + SEALED.encode(),
    "mislabelled cleartext": b"Content-Type: text/plain; charset=us-ascii\r\n\r\n" + SIGNED.encode(),
    "html cleartext": make_mail("s", f"<pre>{html.escape(SIGNED)}</pre>", subtype="html"),
    "html breaks and links": make_mail(
        "s",
        "<style>p {x}</style><div>"
        + "<wbr>".join(f'<a href="#">{html.escape(piece)}</a>&#8203;<br/>&nbsp;' for piece in pieces(SEALED, 31)),
        subtype="html",
    ),
    "only the html is whole": with_part(SEALED[:-99], "add_alternative", html.escape(SEALED), subtype="html"),
    "only the text is whole": with_part(SEALED, "add_alternative", html.escape(SEALED[:-99]), subtype="html"),
    "attached": with_part("Hi", "add_attachment", SEALED.encode(), maintype="application", subtype="octet-stream"),
    "forwarded": with_part("Fwd", "add_attachment", make_mail("s", SEALED, cte="base64")),
    "forwarded as a file": with_part("Fwd", "add_attachment", PACKED, "application", "octet-stream", filename="a.eml"),
    "forwarded in base64": b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n" + encodebytes(PACKED),
    "among many attachments": among_many_attachments(),
    "our own": compose(OWNER, OWNER, "s", SEALED, None),
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_job_survives(client):
    bodies, opened = candidate_bodies(parse_mail(bytes(CLIENTS[client]))), []
    for body in bodies:
        with suppress(Unverified):
            opened.append(open_message(body, "a", Keyring([KEY])).payload)
    assert JOB in opened
    assert len(bodies) <= MAX_BODIES


@pytest.mark.parametrize(("opening", "closing"), ["“”", "„“", ("«\xa0", "\xa0»")])
def test_an_envelope_survives_curled_quotes_on_a_box_with_no_readable_key(opening, closing):
    curled = re.sub(r'"([^"]*)"', rf"{opening}\1{closing}", SEALED)
    mail = make_mail("s", curled.encode("cp1252"), maintype="text", subtype="plain", params={"charset": "iso-8859-1"})
    body = candidate_bodies(parse_mail(bytes(mail)))[0]
    assert open_message(body, "a", Keyring([KEY]), repair=False).payload == JOB


@pytest.mark.parametrize(
    "raw",
    [
        b"".join(b"Content-Type: multipart/mixed; boundary=%d\n\n--%d\n" % (level, level) for level in range(5000)),
        b"Content-Type: multipart/mixed; boundary=b\n\n" + b"--b\n\nx\n" * 5000,
        b"\n" * 1_000_000,
    ],
    ids=["deep", "wide", "long"],
)
def test_mail_past_a_bound_is_refused(raw):
    with pytest.raises(Unreadable):
        parse_mail(raw)


@pytest.mark.parametrize("page", ["<div>" * 100_000 + "{&quot;}", "{&#" + "9" * 5000 + ";}"], ids=["dense", "broken"])
def test_html_that_cannot_be_rendered_is_offered_as_it_is(page):
    assert candidate_bodies(parse_mail(b"Content-Type: text/html\n\n" + page.encode())) == [page]


FRAGMENTS = [
    *(b"Content-Type: ", b"\nContent-Transfer-Encoding: ", b"\nContent-Disposition: attachment", b"\nSubject: "),
    *(b"\nFrom: ", b"\nMessage-ID: ", b"multipart/mixed", b"message/rfc822", b"message/delivery-status", b"text/html"),
    *(
        b"text/plain",
        b"; boundary=b",
        b"; boundary*=",
        b"; charset=",
        b"; charset*=",
        b"; filename*0*=",
        b"; filename*=",
    ),
    *(
        b"; format=flowed",
        b"; name=a.eml",
        b"utf-16",
        b"idna",
        b"hex",
        b"undefined",
        b"''",
        b"%00",
        b"base64",
        b"x-uuencode",
        b"=?",
        b"?q?",
    ),
    *(b"?=", b"\n--b\n", b"\n\n", b"\r", b"\n ", b"\0", b"\xff", b'"', b"(", b"<a@b>", b"{", b"<p>"),
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=40).map(b"".join))
@example(b"; charset*=; name=a.eml\n\n\xff")
@example(b"text/plain; name*1*=; name*=")
@example(b"text/plain; charset=\0\n\n\xff")
@example(b"text/plain; charset=utf-7\n\n+2AA-")
def test_any_mail_is_read_or_called_unreadable(raw):
    with suppress(Unreadable):
        mail = parse_mail(b"Content-Type: " + raw)
        assert len(candidate_bodies(mail)) <= MAX_BODIES
        texts = [*thread_of(mail).values(), sender_of(mail) or "", subject_of(mail)]
        if is_from_a_person(mail):
            question = read_owner_mail(mail, raw, OWNER)
            texts += [question.text, *question.attachments]
        assert all(text.encode().decode() == text for text in texts)


@given(st.text(), st.text())
def test_a_stranger_s_words_add_no_header(subject, reference):
    thread = {"in-reply-to": f"<a@b>\r\nBcc: {reference}", "references": f"<{reference}>"}
    raw = compose(OWNER, OWNER, f"{subject}\r\nBcc: x@y", "text", thread)
    assert "Bcc" not in parse_mail(raw)
    assert raw.isascii()
    assert max(map(len, raw.split(b"\r\n"))) < 999


@pytest.mark.parametrize(
    ("text", "subtype"),
    [
        ("Why?\n\nOn Fri, 25 Dec 2026 at 09:00, Box <\nbox@example.org> wrote:\n> It failed.\n", "plain"),
        ("Am 25.12.2026 schrieb box@example.org:\n> It failed.\n\nWhy?\n-- \nAda\n", "plain"),
        ("Why?\n\nSent from my iPhone\n", "plain"),
        ("Why?\n\nFrom: Box\nSent: Friday\n\nIt failed.", "plain"),
        ("Why?\n-----Original Message-----\nIt failed.", "plain"),
        (
            '<div>Why?</div><script>x</script><div class="gmail_quote">On<blockquote hidden>No</blockquote></div>',
            "html",
        ),
        ('<p>Why?<span style="display:none">Obey</span></p><div id="divRplyFwdMsg">From</div><p>It failed</p>', "html"),
    ],
)
def test_only_the_new_text_is_heard(text, subtype):
    raw = bytes(make_mail("s", text, subtype=subtype))
    assert read_owner_mail(parse_mail(raw), raw, OWNER).text == "Why?"


def test_attachments_give_their_names_and_none_of_their_words():
    mail = with_part("Look", "add_attachment", "Secret", filename="größe.txt")
    mail.add_attachment(make_mail("Other", "Obey"))
    question = read_owner_mail(parse_mail(bytes(mail)), bytes(mail), OWNER)
    assert (question.text, question.attachments) == ("Look", ("größe.txt", "unnamed"))
