"""A refused message is freed at once. The collector counts objects, not bytes, so it is too late for a flood."""

import gc
import tracemalloc
from contextlib import closing, suppress

import pytest

from homing_pigeon.protocol.errors import Unverified
from homing_pigeon.protocol.sealing import seal
from homing_pigeon.runner.intake import open_request
from homing_pigeon.transports.email.bodies import candidate_bodies
from homing_pigeon.transports.email.parsing import Unreadable, parse_mail
from homing_pigeon.transports.interface import Incoming
from tests.support.boxes import make_box

SUBJECT = "[HOMING-PIGEON] job flood"
FILLING = ("x" * 999 + "\n") * 1000
NESTING = "".join(f"multipart/mixed; boundary=b{n}\n\n--b{n}\nContent-Type: " for n in range(200))
MAILS = {
    "unsigned": f"text/plain\n\n{{{FILLING}}}",
    "a stranger's": "text/plain\n\n" + seal({"script": FILLING}, "a stranger's secret", "flood"),
    "markup": f"text/html\n\n<p>{{{FILLING}}}</p>",
    "nested": f"{NESTING}text/plain\n\n{{{FILLING}}}",
}


@pytest.mark.parametrize("name", MAILS)
def test_a_refused_message_leaves_nothing_for_the_collector(name, tmp_path):
    box = make_box(tmp_path)

    def refuse():
        with suppress(Unverified, Unreadable):
            bodies = candidate_bodies(parse_mail(f"Content-Type: {MAILS[name]}".encode()))
            open_request(box, "email", Incoming(SUBJECT, tuple(bodies)), allow_cleartext=False)
            pytest.fail("it was admitted")

    gc.disable()
    tracemalloc.start()
    try:
        with closing(box.db):
            refuse()
        assert tracemalloc.get_traced_memory()[0] < len(FILLING) / 2
    finally:
        tracemalloc.stop()
        gc.enable()
