"""Now: whether the box is well, what needs the owner, and the running jobs. Pause and resume."""

import time

from homing_pigeon.console.routing import ActionDone, PageContent, Visit, action, page
from homing_pigeon.control.operations import alerts, approvals, box, jobs, masked, records

_MOST_RUNNING = 12
_TAIL_BYTES = 4096
_FOLDER_WAIT_SEC = 0.3
_RECENT_SEC = 24 * 3600  # for how long an alert or a quarantined job asks for the owner's attention


def show(visit: Visit) -> PageContent:
    call, since = visit.box.call, time.time() - _RECENT_SEC
    # A job that the ledger calls running has ended with a runner that is gone.
    busy = visit.snapshot.runner == "running" and visit.snapshot.status.jobs["running"] > 0
    running = call(jobs.list_jobs, _MOST_RUNNING, status="running").jobs if busy else []
    folders = visit.box.compare_folders(visit.snapshot, _FOLDER_WAIT_SEC)
    values = {
        "running": [
            (job, {name: call(masked.output_window, job.job_id, name, _TAIL_BYTES) for name in jobs.STREAMS})
            for job in reversed(running)
        ],
        "held": call(approvals.waiting),
        "reviews": [folder for folder in folders if folder.waiting or folder.fault],
        "alerts": [alert for alert in call(alerts.alerts, 3, None, "high") if alert["received_at"] > since],
        "quarantined": [row for row in call(records.quarantined, 3) if row["state"] == "kept" and row["at"] > since],
        "latest": call(jobs.list_jobs, 8).jobs,
    }
    return PageContent("now.html", values, live=busy)


def pause(visit: Visit) -> ActionDone:
    visit.box.call(box.pause)
    return ActionDone("Paused. Running jobs are ended, and new ones are rejected.", "/")


def resume(visit: Visit) -> ActionDone:
    return ActionDone("The box takes jobs again." if visit.box.call(box.resume) else "The box was not paused.", "/")


ROUTES = [page("/", show), action("/pause", pause), action("/resume", resume)]
