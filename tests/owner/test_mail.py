"""What the box hears in a mail from the owner: its new text, in any character set, and whether it says /stop."""

from base64 import b64encode
from email.message import EmailMessage
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.owner.answers import command_in
from homing_pigeon.owner.mail import chat_by_mail
from homing_pigeon.transports.email.conversation import read_owner_mail
from homing_pigeon.transports.email.parsing import parse_mail
from homing_pigeon.transports.email.quoting import new_text
from tests.support.boxes import make_box
from tests.support.mail import OWNER, make_mail

BANNER = "CAUTION: This mail came from outside your organisation."
EARLIER_MAILS = [
    "Von: Box <box@example.org>\nGesendet: Montag, 4. Mai 2026 10:02\nBetreff: Hilfe",
    "________________________________\nDe\xa0: Box\nEnvoyé\xa0: lundi\nObjet\xa0: Aide",
    "*Van:* Box\n\n*Verzonden:* maandag\n\n*Onderwerp:* Hulp",
    "发件人：Box\n发送时间：2026年5月4日 10:02",
    "Sendandi: Box <box@example.org>\nDagsetning: 4. maí 2026 10:02\nEfni: Hjálp",
    "Subject: Help\nDate: Monday\nFrom: box@example.org",
    "-----Mensaje original-----",
    "Anfang der weitergeleiteten Nachricht:",
    "On Monday, May 4, 2026, Box wrote:",
    "Le lun. 4 mai 2026 à 10:02, Box <\nbox@example.org> a écrit :",
    "On Mon, 4 May 2026 at 10:02 Box <box@example.org>\nwrote:",
    "2026年5月4日(月) 10:02 Box <box@example.org>:",
    "пн, 4 мая 2026 г. в 10:02, Box <box@example.org>:",
]


def read(mail):
    return read_owner_mail(parse_mail(bytes(mail)), bytes(mail), OWNER)


@pytest.fixture(scope="module")
def command_of(tmp_path_factory):
    listeners, asked = [], []
    box = make_box(tmp_path_factory.mktemp("box"), chat={"email": True}, trusted_senders=[OWNER])
    chat_by_mail(box, SimpleNamespace(listen_to_owner=listeners.append), asked.append, None)

    def command(mail):
        listeners[0](read(mail))
        return command_in(asked.pop().text)[0]

    return command


@pytest.mark.parametrize(
    ("subject", "text"),
    [
        ("Box", f"{BANNER}\n\n/stop"),
        ("Box", f"{BANNER}\n/Stop now, please"),
        ("Box", f"Viesti tuli organisaation ulkopuolelta.\n{'_' * 32}\n\u200b/stop"),
        ("Re: Box", "Am 04.05.2026 schrieb Box:\n> It runs.\n/stop"),
        ("[EXTERNAL] /stop", ""),
        ("***SPAM*** {Ext} /stop", BANNER),
        ("⚠ EXTERNAL: /stop [scanned]", "It has gone wrong."),
    ],
)
def test_stop_is_heard_under_a_banner_or_a_tag(command_of, subject, text):
    assert command_of(make_mail(subject, text)) == "stop"


def test_stop_is_heard_under_a_banner_in_html_or_in_a_part_of_its_own(command_of):
    assert command_of(make_mail("Box", "<div>Unknown sender</div>/stop", subtype="html")) == "stop"
    mail = EmailMessage()
    mail.make_mixed()
    for text in ("Unknown sender", "/stop"):
        mail.attach(make_mail("", text))
    assert command_of(mail) == "stop"


@pytest.mark.parametrize(
    ("subject", "text"),
    [
        ("Re: /stop", "Thanks."),
        ("[EXTERNAL] AW: /stop", ""),
        ("“/stop”", "What does it do?"),
        ("Box", "Thanks.\n > /stop"),
        ("Box", "What does /stop do?\n/stopwatch\n/stop/file"),
        ("Box", "I have been wondering for a while what the box would do if I were to send\n/stop while a job runs."),
        ("Box", "Ok\n> These are all of the commands that you can send by mail, and one is\n/stop\n> Bye"),
        ("Box", "It printed\n```text\n/stop\n```"),
        ("Box", "Thanks.\n-- \n/stop"),
    ],
)
def test_a_stop_that_is_quoted_or_only_spoken_of_is_none(command_of, subject, text):
    assert command_of(make_mail(subject, text)) is None


@pytest.mark.parametrize("mark", ["", "> "])
@pytest.mark.parametrize("header", EARLIER_MAILS)
def test_an_earlier_mail_is_cut_off_in_any_language(header, mark):
    earlier = "".join(f"{mark}{line}\n" for line in ("/stop", "```sh", "date", "```"))
    heard = read(make_mail("Box", f"Danke.\n\n{header}\n\n{earlier}"))
    assert (heard.text, heard.proposal) == ("Danke.", None)


@pytest.mark.parametrize(
    "text",
    [
        "Which jobs ran?\nFrom: 10:00\nTo: 12:00\nAnd why?",
        "At 10:02, the job wrote:\nno space left\nWhy?",
        "Here is the log of 2026-05-04 10:02 for ada@example.net:\nno space left",
        "Status: failed\nHost: lab\nUser: ada@example.net\nWhy?",
        "Warning: the external disk is full, says this message.",
        "Results\n-------\nnone",
    ],
)
def test_the_owner_s_own_words_are_kept(text):
    assert new_text(text) == text


def test_text_below_a_banner_or_a_quote_in_html_is_kept():
    page = f"<p>{BANNER}</p><p>On 4 May 2026, at 10:02, Box wrote:</p><blockquote>It failed.</blockquote>Why?"
    assert read(make_mail("Box", page, subtype="html")).text == "Why?"


@given(st.lists(st.sampled_from([*EARLIER_MAILS, BANNER, "\u200b“a” ", "", "\t", "Sent from my iPhone"])))
def test_cutting_never_changes_a_script(lines):
    script = "".join(f"{line}\n" for line in ["true", *lines])
    assert read(make_mail("Box", f"{BANNER}\n\n```sh\n{script}```\n\n{EARLIER_MAILS[0]}")).proposal.script == script


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("windows-874", "cp874", "สวัสดี"),
        ("ISO-8859-8-I", "iso8859-8", "שלום"),
        ("ks_c_5601-1987", "cp949", "똠방"),
        ("x-sjis", "cp932", "①番"),
        ("gb2312", "gbk", "镕"),
        ("iso-8859-1", "cp1252", "“é”"),
        ("iso-2022-kr", "iso2022-kr", "안녕"),
        ("utf-7", "utf-7", "é"),
        ("utf-16", "utf-16", "é"),
        *((label, "utf-8", "é") for label in ("unknown-8bit", "us-ascii", "hex", "punycode")),
    ],
)
def test_text_and_subject_are_read_under_the_labels_that_clients_use(label, codec, text):
    content = b64encode(text.encode(codec)).decode()
    headers = f"Subject: =?{label}?B?{content}?=\nContent-Type: text/plain; charset={label}\n"
    heard = read(f"{headers}Content-Transfer-Encoding: base64\n\n{content}".encode())
    assert (heard.subject, heard.text) == (text, text)


def test_text_with_no_usable_label_that_is_not_utf_8_is_taken_as_western():
    assert read(b"Content-Type: text/plain; charset=unknown-8bit\n\n\x93caf\xe9\x94").text == "“café”"
