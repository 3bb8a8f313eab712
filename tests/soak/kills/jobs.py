"""Kills under bursts of scripts, and while services start, run and stop."""

import os
import time

from tests.soak.kills.scenario import Scenario, both_sides

SCRIPTS = ["", "echo hello", "exit 3", "sleep 0.05", "seq 20000", "sleep 600 & echo left"]
# Field 22 is when the sandbox's first process began, in ticks since the machine's start.
_NOTE_AGE = "read -r stat < /proc/1/stat; set -- $stat; [ ${{22}} -ge {now} ] || echo {place} >> /runs/ready\n"


class Bursts(Scenario):
    STEPS = both_sides(
        "runner.intake:TransportIntake.accept",
        "store.jobs:Ledger.receive",
        "jobs.queue:JobQueue.add",
        "oracle.review:Reviewer.review",
        "store.jobs:Ledger.start",
        "store.rollback:RollbackGuard._write",
        "execution.executor:Execution.run",
        "execution.executor:wait_for_exit",
        "disclosure.service:Disclosure.conclude",
        "store.jobs:Ledger.finish",
        "store.outbox:Outbox.add",
        "jobs.replies:Replies.finish",
        "runner.delivery:Delivery._deliver",
        "store.outbox:Outbox.remove",
    )

    def work(self):
        for _ in range(self.chance.choice([1, 1, 2, 6])):
            self.send_script()
            if self.chance.random() < 0.15:
                self.traffic.repeat(self.chance.choice(list(self.traffic.sent)[-20:]))
        self.settle()

    def send_script(self):
        self.traffic.job(self.chance.choice(SCRIPTS[:-1]))

    def check_at_end(self):
        super().check_at_end()
        results = [answers[0] for answers in self.traffic.answers.values()]
        assert all((result["exit_code"] not in (0, 3)) == ("interrupted" in result) for result in results)


class SandboxedBursts(Bursts):
    """The same in sandboxes, new and ready-made, with and without a workspace or an offered folder."""

    FIRST_STEPS = (
        ("execution.backends.bubblewrap:SandboxedProcess.begin", "before", 1),
        ("execution.backends.bubblewrap:SandboxedProcess.begin", "after", 1),
        ("store.jobs:Ledger.start", "after", 1),
        ("runner.delivery:Delivery._deliver", "before", 1),
    )
    STEPS = Bursts.STEPS + both_sides(
        "execution.backends.bubblewrap:SandboxedProcess._limit_first_process",
        "execution.backends.bubblewrap:SandboxedProcess.begin",
        "execution.backends.pool:SandboxPool._make",
        "execution.backends.mount_points:_release",
        "workspaces.changes.tracker:Tracker.begin",
        "workspaces.changes.tracker:Tracker.end",
        "jobs.worker:remove_working_files",
    )
    STEPS += both_sides("os:rename", calls=9)  # by which a job takes a ready-made sandbox, and a reply appears
    PLACES = (None, None, "own", "project", "guarded")
    place = None

    def send_script(self):
        if self.chance.random() < 0.4:  # a job like the last one is the likeliest to find a sandbox ready
            self.place = self.chance.choice(self.PLACES)
        now = int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK"))
        script = _NOTE_AGE.format(now=now, place=self.place or "no-workspace") + self.chance.choice(SCRIPTS)
        self.traffic.job(script, **{"workspace": self.place} if self.place else {})

    def leftovers(self):
        """The mount point of the guarded folder's hidden path, which does not exist, is also one."""
        return [*super().leftovers(), *(self.root / "project").iterdir(), *(self.root / "guarded").iterdir()]

    def check_at_end(self):
        super().check_at_end()
        places = (self.root / "runs/ready").read_text().split()
        self.counts.update(f"sandboxes older than their job in {place}" for place in places)


class LongBursts(SandboxedBursts):
    """So many jobs at once that their results are synced, and sent, in batches."""

    FIRST_STEPS = (("transports.folder.transport:put_in_place", "after", 12),)
    STEPS = both_sides("jobs.replies:Replies.finish", "store.jobs:Ledger.start", calls=12) + both_sides(
        "jobs.replies:Replies.sync",
        "store.outbox:Outbox.small_due",
        "transports.folder.transport:FolderTransport.send_all",
        "store.outbox:Outbox.remove",
    )
    PLACES = (None,)

    def work(self):
        for _ in range(30):
            self.send_script()
        self.settle()


_LISTEN = "import socket, time; s = socket.create_server(('', 8123)); time.sleep(600)"


class Services(Scenario):
    FIRST_STEPS = (
        ("jobs.services.supervisor:ServiceSupervisor._run", "before", 1),
        ("jobs.kinds.start_service:_wait_for_ports", "after", 1),
    )
    STEPS = both_sides(
        "jobs.services.supervisor:ServiceSupervisor._record",
        "jobs.services.supervisor:ServiceSupervisor.start",
        "jobs.services.registry:ServiceRegistry.remove",
        "execution.network.service_ports:ServiceDialer.answers",
        calls=1,
    ) + both_sides("execution.backends.bubblewrap:SandboxedProcess.begin", "store.jobs:Ledger.finish")

    def work(self):
        where = {"workspace": self.chance.choice(["own", "project"])}
        script = f'sleep 600 & exec python3 -IS -c "{_LISTEN}"'
        start = self.traffic.job(script, kind="start_service", name="web", ports=[8123], **where)
        assert self.answer(start)["exit_code"] == 0  # so no service of an earlier life holds the name or the port
        self.counts["services started"] += 1
        assert self.answer(self.traffic.job(**where))["exit_code"] == 0
        assert self.answer(self.send("stop_service", name="web", **where))["exit_code"] == 0

    def recover(self):
        super().recover()
        for workspace in ("own", "project"):  # a start that was still queued has run by now
            self.answer(self.send("stop_service", name="web", workspace=workspace))

    def check_at_end(self):
        """Each service is a job of its own, whose result must come too."""
        services = {line.split()[0] for line in self.owner("jobs", "--json", "--limit", "100000").split('"job_id": "')}
        services = {word.strip('",') for word in services if word.startswith("service-")}
        assert len(services) >= self.counts["services started"]
        self.traffic.unanswered |= services - self.traffic.answers.keys()
        self.settle()
        super().check_at_end()
