"""What a runner loads is most of its idle memory, so a feature that is not in use must not be imported."""

import re

from tests.support.boxes import wait_for
from tests.support.runners import SANDBOX

OPTIONAL = (
    *("agent", "console", "gateway", "sender", "control.operations", "config.posture", "runner.exporter"),
    *("protocol.file_jobs", "protocol.service_jobs", "jobs.file_job", "jobs.services.supervisor", "extensions"),
    *("workspaces.changes.registry", "workspaces.changes.history", "workspaces.changes.diff"),
    *("oracle.judge", "disclosure.redaction.patterns", "disclosure.queries", "workspaces.files"),
    *("workspaces.changes.versions", "owner.memory", "owner.pager", "owner.paging_channels"),
    *(
        "owner.conversation",
        "owner.proposals",
        "owner.telegram",
        "execution.network.proxy",
        "senses.listeners",
    ),
)


def test_a_runner_of_plain_jobs_imports_no_optional_feature(make_runner):
    runner = make_runner(security=SANDBOX, env={"PYTHONVERBOSE": "1"})
    wait_for(lambda: "ready on" in runner.log, "the start")  # `start` is satisfied by a module named `ready`
    assert runner.run("echo hello")["stdout"] == "hello\n"
    imported = set(re.findall(r"^import 'homing_pigeon\.([\w.]+)'", runner.log, re.MULTILINE))
    assert "jobs.kinds.exec" in imported
    assert imported.isdisjoint(OPTIONAL), sorted(imported.intersection(OPTIONAL))
