"""`make bench`: this runner, the reference and the floor, on the same work in one run. Needs root and Dovecot."""

import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.backends.bubblewrap import bwrap_options
from homing_pigeon.execution.backends.seccomp import seccomp_program
from homing_pigeon.execution.builder import SandboxBuilder
from homing_pigeon.workspaces.workdir import Workdir
from tests.bench.contestant import Contestant, until
from tests.bench.gateway import gateway_figures
from tests.support.boxes import base_config
from tests.support.mail import MailServer, make_mail
from tests.support.reference import reference_command
from tests.support.runners import SANDBOX, free_port

OURS = ["pigeon", "run"]
BURST = 200
IDLE_SEC = 30
LARGE_SCRIPT = "date\n" + f"#{'.' * 98}\n" * 9000
PAUSES = random.Random(0)


def milliseconds(work):
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def round_trip_ms(runner, script, runs):
    # Each starts from rest, and out of step with any polling.
    return median(time.sleep(PAUSES.uniform(0.6, 1.6)) or runner.run(script) * 1000 for _ in range(runs))


def jobs_per_second(runner):
    jobs = [runner.sealed("date") for _ in range(BURST)]
    began = time.perf_counter()
    for job in jobs:
        runner.post(*job)
    for subject, _ in reversed(jobs):
        while not runner.answer(subject):
            time.sleep(0.01)
    rate = BURST / (time.perf_counter() - began)
    for subject, _ in jobs:
        runner.check(subject)
    return rate


def first_burst(command):
    """Time a burst on a new runner, because the reference slows with each burst that it has served."""
    with Contestant(command) as runner:
        return jobs_per_second(runner)


def bursts_in_turns():
    """Pairs of our rate and the reference's. They take turns, since the machine's speed drifts."""
    return [(first_burst(OURS), first_burst(reference_command())) for _ in range(9)]


def megabytes_added_by_a_gigabyte(runner):
    before, (subject, body) = runner.megabytes(), runner.sealed("yes | head -c 1000000000")
    samples = [before]
    runner.post(subject, body)
    until(lambda: samples.append(runner.megabytes()) or time.sleep(0.02) or runner.answer(subject))
    return max(samples) - before


def measure(command):
    with MailServer() as mail, Contestant(command, mail) as runner:
        yield "Email round trip, ms", round_trip_ms(runner, "date", 9)
        yield "Idle memory, MB", runner.megabytes()
        before = runner.cpu_seconds()
        time.sleep(IDLE_SEC)
        yield "Idle CPU, % of a core", (runner.cpu_seconds() - before) / IDLE_SEC * 100
    with Contestant(command) as runner:
        yield "Folder round trip, ms", round_trip_ms(runner, "date", 9)
        yield "900 kB job, ms", round_trip_ms(runner, LARGE_SCRIPT, 3)
        yield "Memory added by 1 GB of output, MB", megabytes_added_by_a_gigabyte(runner)


def start_ms(*command, env=None):
    def start():
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | (env or {}))

    return median(milliseconds(start) for _ in range(15))


def sandboxes_per_second():
    """Our sandbox running `date`, with no runner around it and every core busy."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = Settings.model_validate(base_config(folder, security=SANDBOX))
        builder = SandboxBuilder(settings, folder / "sandbox")
        (folder / "script").write_text("date")
        (folder / "options").write_bytes(
            bwrap_options(builder.environment(Workdir(folder, folder), settings), builder.limits)
        )
        (folder / "filter").write_bytes(seccomp_program())
        files = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        files += [(os.POSIX_SPAWN_OPEN, 3 + n, folder / f, os.O_RDONLY, 0) for n, f in enumerate(("options", "filter"))]
        command = ["bwrap", "--args", "3", "--seccomp", "4", "sh", "script"]

        def run(_):
            assert os.waitpid(os.posix_spawnp("bwrap", command, {}, file_actions=files), 0)[1] == 0

        with ThreadPoolExecutor(3 * os.cpu_count()) as pool:
            return BURST / milliseconds(lambda: list(pool.map(run, range(BURST)))) * 1000


def floor():
    """The sandbox's own start, and the mail server's own delay in announcing a message."""
    sandbox = start_ms(
        "bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "sh", "-c", "date"
    )
    notices = []
    with MailServer() as mail, mail.imap() as imap:
        imap.idle()
        for _ in range(7):
            imap.idle_check(0.7)
            notices.append(milliseconds(lambda: (mail.deliver(make_mail("hello", "hello")), imap.idle_check(10))))
        imap.idle_done()
    trips = {"Email round trip, ms": median(notices) + sandbox, "Folder round trip, ms": sandbox}
    return trips | {"Burst, jobs/s": median(sandboxes_per_second() for _ in range(3))}


def cpu_ms_per_job(**settings):
    with Contestant(OURS, **settings) as runner:
        before = runner.cpu_seconds()
        jobs_per_second(runner)
        return (runner.cpu_seconds() - before) / BURST * 1000


def our_other_figures():
    with tempfile.TemporaryDirectory() as folder:
        secret = {"PIGEON_SHARED_SECRET": new_secret(), "PIGEON_CONFIG": f"{folder}/none"}
        yield "Start of a bare Python, ms", start_ms(sys.executable, "-c", "")
        yield "Start of `pigeon --help`, ms", start_ms("pigeon", "--help")
        yield "Start of `pigeon send --print`, ms", start_ms("pigeon", "send", "-c", "date", "--print", env=secret)
    hosted = {"profile": "hosted", "metrics": {"port": free_port()}}
    for name, settings in {
        "the defaults": {"security": {}},
        "the defaults and the sandbox": {},
        "`hosted`": hosted,
    }.items():
        yield f"CPU for one job under {name}, ms", median(cpu_ms_per_job(**settings) for _ in range(3))


if __name__ == "__main__":
    columns = {"Ours": dict(measure(OURS)), "Reference": dict(measure(reference_command())), "Floor": floor()}
    bursts = bursts_in_turns()
    for name, rates in zip(("Ours", "Reference"), zip(*bursts, strict=True), strict=True):
        columns[name]["Burst, jobs/s"] = median(rates)
    columns["Ours"] |= our_other_figures()
    columns["Ours"] |= gateway_figures()
    print("| Figure |", " | ".join(columns), "|\n| --- |" + " ---: |" * len(columns))
    for figure in columns["Ours"]:
        cells = (
            f"{column[figure]:.{2 if column[figure] < 1 else 1}f}" if figure in column else ""
            for column in columns.values()
        )
        print(f"| {figure} |", " | ".join(cells), "|")
    print("\nEach burst, against the reference's next:", *sorted(f"{ours / theirs:.1f}" for ours, theirs in bursts))
