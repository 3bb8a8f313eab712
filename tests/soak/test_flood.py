"""Unsigned, oversized and deeply nested messages under a memory cap, with real jobs among them."""

import random
import resource
import time
from pathlib import Path

import psutil

from homing_pigeon.protocol.sealing import seal
from homing_pigeon.workspaces.trees import tree_bytes
from tests.soak.sizes import BOUNDED, TIMEOUT_SEC, sized
from tests.soak.traffic import Traffic, cpu_seconds
from tests.support.boxes import wait_for
from tests.support.mail import make_mail, needs_dovecot

pytestmark = BOUNDED

MIB = 1024 * 1024
MEMORY_CAP = 256 * MIB
STATE_CAP = 32 * MIB
SUBJECT = "[HOMING-PIGEON] job flood"
FALSE_SIGNATURE = ',"sig":"' + "0" * 96 + '"}'
NEARLY_TOO_LARGE = 4 * MIB - 1000


def small_junk(chance):
    return chance.choice(
        [
            chance.randbytes(200).hex(),
            '{"v":1,"type":"job","job_id":"flood","kind":"exec","script":"true"}',
            '{"v":1,"script":"true"' + FALSE_SIGNATURE,
            seal({"v": 1, "type": "job", "job_id": "flood"}, "a stranger's secret", "flood"),
        ]
    )


def large_junk():
    def filled(piece):
        return piece * (NEARLY_TOO_LARGE // len(piece.encode()))

    yield "x" * 5 * MIB
    yield '{"a":' * 300_000 + "1" + "}" * 300_000 + FALSE_SIGNATURE
    yield '{"a":' + filled("[") + FALSE_SIGNATURE
    yield filled(FALSE_SIGNATURE)
    yield filled('\\"') + FALSE_SIGNATURE
    yield "🕊" + filled("> ab") + FALSE_SIGNATURE


def large_mails():
    head = f"Subject: {SUBJECT}\r\nContent-Type: "
    nesting = "".join(f"multipart/mixed; boundary=b{n}\r\n\r\n--b{n}\r\nContent-Type: " for n in range(5000))
    yield f"{head}{nesting}text/plain\r\n\r\n{{}}".encode()
    yield (f"{head}multipart/mixed; boundary=b\r\n\r\n" + "--b\r\n\r\n{}\r\n" * 5000).encode()
    yield (f"{head}text/html\r\n\r\n" + ("<b><i>{" * 100 + "\r\n") * 5000).encode()
    yield (f"{head}text/plain\r\n\r\n" + ("x" * 900 + "\r\n") * 15_000).encode()
    yield (f"{head}text/plain; charset=utf-8\r\n\r\n🕊" + ("{ ab" * 200 + "\r\n") * 15_000).encode()


def capped(runner):
    """Cap the runner's memory.

    RLIMIT_DATA counts thread stacks too, so the cap is on top of what the idle runner has mapped.
    """
    process = psutil.Process(runner.process.pid)
    process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + MEMORY_CAP,) * 2)
    return runner


def peak_memory(runner):
    status = Path(f"/proc/{runner.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def flood(traffic, count, post, giants, report):
    runner, chance = traffic.runner, random.Random(count)
    assert traffic.works()
    capped(runner)
    began, cpu = time.monotonic(), cpu_seconds(runner)
    for number in range(count):
        post(f"junk-{number}", small_junk(chance))
        if number % (count // 10) == 0:
            traffic.job()
    assert traffic.works()
    each = (cpu_seconds(runner) - cpu) / count
    giants()
    assert traffic.works()
    traffic.check_account()
    assert traffic.answers.keys() == traffic.sent.keys() == traffic.runs.keys()
    minutes = 2 + (time.monotonic() - began) // 60
    assert runner.log.count("refused") <= 30 * minutes and len(runner.log) < 10_000 * minutes
    assert "error:" not in runner.log and peak_memory(runner) < MEMORY_CAP
    report(
        f"{count} unsigned: {each * 1000:.2f} ms of CPU each; peak memory {peak_memory(runner) / MIB:.0f} MiB,"
        f" log {len(runner.log) / 1000:.0f} kB, state {tree_bytes(runner.state) / MIB:.1f} MiB"
    )
    wait_for(lambda: tree_bytes(runner.state) <= STATE_CAP, "the state to come under its cap", timeout=10)


def test_a_flood_on_a_folder(make_runner, tmp_path, report):
    traffic = Traffic(make_runner(max_state_bytes=STATE_CAP), tmp_path)

    def post(name, body):
        (traffic.inbox / f"{name}.txt").write_text(f"{SUBJECT}\n\n{body}")

    def giants():
        for number, body in enumerate(list(large_junk()) * sized(2, 10)):
            post(f"giant-{number}", body)
        with (traffic.inbox / "sparse.txt").open("wb") as file:
            file.truncate(100 * 1024 * MIB)
        wait_for(lambda: not any(traffic.inbox.glob("*.txt")), "the giants to be taken", TIMEOUT_SEC)

    flood(traffic, sized(500, 10_000), post, giants, report)


@needs_dovecot
def test_a_flood_of_mail(make_runner, tmp_path, mail, report):
    traffic = Traffic(make_runner(env=mail.env, max_state_bytes=STATE_CAP, **mail.settings), tmp_path, mail)

    def giants():
        for giant in large_mails():
            mail.deliver(giant)

    flood(traffic, sized(50, 10_000), lambda _name, body: mail.deliver(make_mail(SUBJECT, body)), giants, report)
