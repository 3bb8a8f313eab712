"""Measure how often the owner's new text is cut correctly, on the test mails of email_reply_trimmer and of talon.

    apt-get source ruby-email-reply-trimmer
    python tests/bench/reply_cutting.py ruby-email-reply-trimmer-*/test [--show]
    pip download --no-deps --no-binary talon talon==1.4.4 && tar xf talon-1.4.4.tar.gz
    python tests/bench/reply_cutting.py talon-1.4.4/tests [--show]

A cut is right if it has the same words as that project's expected text. Put another release on PYTHONPATH to measure
that one. The libraries quotequail and mail-parser-reply are measured too, where they are installed.
"""

import argparse
import ast
import difflib
import email.policy
from email.message import EmailMessage
from importlib.util import find_spec
from pathlib import Path

from homing_pigeon.transports.email.conversation import read_owner_mail
from homing_pigeon.transports.email.parsing import parse_mail


def ours(text):
    mail = EmailMessage()
    mail.set_content(text)
    return read_owner_mail(parse_mail(bytes(mail)), bytes(mail), "owner@example.net").text


def quotequail(text):
    from quotequail import quote

    return "\n".join(piece for is_new, piece in quote(text, quote_intro_line=True) if is_new)


def mailparser_reply(text):
    from mailparser_reply import EmailReplyParser
    from mailparser_reply.constants import MAIL_LANGUAGES

    replies = EmailReplyParser(languages=list(MAIL_LANGUAGES)).read(text).replies
    return replies[0].body if replies else ""


def trimmer_cases(folder):
    for mail in sorted((folder / "emails").glob("*.txt")):
        yield mail.name, mail.read_text(), (folder / "trimmed" / mail.name).read_text()


def talon_cases(folder):
    """Replies from real clients, and each test that compares the cut of one literal text with another. None is run."""
    for mail in sorted((folder / "fixtures/standard_replies").glob("*.eml")):
        body = email.message_from_bytes(mail.read_bytes(), policy=email.policy.default).get_body(["plain"])
        wanted = mail.with_name(f"{mail.stem}_reply_text")
        yield mail.name, body.get_content(), wanted.read_text() if wanted.exists() else "Hello"
    for test in ast.parse((folder / "text_quotations_test.py").read_text()).body:
        texts = {}
        for node in ast.walk(test):
            match node:
                case ast.Assign([ast.Name(name)], ast.Constant(str(text))):
                    texts[name] = text
                case ast.Call(ast.Name("eq_"), [wanted, ast.Call(ast.Attribute(attr="extract_from_plain"), [given])]):
                    pair = [getattr(n, "value", None) or texts.get(getattr(n, "id", None)) for n in (given, wanted)]
                    if all(isinstance(text, str) for text in pair):
                        yield test.name, *pair


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="either project's folder of tests")
    parser.add_argument("--show", action="store_true", help="print how each of our wrong cuts differs")
    options = parser.parse_args()
    cases = list((trimmer_cases if (options.folder / "trimmed").exists() else talon_cases)(options.folder))
    for cut in (ours, *(library for library in (quotequail, mailparser_reply) if find_spec(library.__name__))):
        right = too_short = 0
        for name, text, wanted in cases:
            got = cut(text)
            right += got.split() == wanted.split()
            too_short += bool(own_words(wanted) - set(got.split()))
            if options.show and cut is ours and got.split() != wanted.split():
                print(*difflib.unified_diff(wanted.splitlines(), got.splitlines(), name, n=1), sep="\n")
        print(f"{cut.__name__}: {right} of {len(cases)} right; {too_short} lack an expected word that was not quoted")


def own_words(text):
    return {word for line in text.splitlines() if not line.startswith(">") for word in line.split()}


if __name__ == "__main__":
    main()
