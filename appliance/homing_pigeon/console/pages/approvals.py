"""Approvals: the whole card of each held job. A decision carries the token of the card that was on the page."""

from contextlib import suppress
from functools import partial

from homing_pigeon.console.routing import ActionDone, PageContent, Visit, action, page
from homing_pigeon.control.operations import approvals, jobs
from homing_pigeon.errors import PigeonError
from homing_pigeon.jobs.approval import Decision

_MOST_CARDS = 10


def show(visit: Visit) -> PageContent:
    waiting, wanted = visit.box.call(approvals.waiting), visit.text("job")
    cards = []
    for request in [request for request in waiting if wanted in ("", request.job_id)][:_MOST_CARDS]:
        with suppress(PigeonError):  # it has just been decided elsewhere
            cards.append(visit.box.call(approvals.card, request.job_id))
    shown = {card.request.job_id for card in cards}
    others = [request for request in waiting if request.job_id not in shown]
    kinds = {job_id: visit.box.call(jobs.summary, job_id).kind for job_id in shown}
    return PageContent("approvals.html", {"cards": cards, "kinds": kinds, "others": others})


def decide(decision: Decision, visit: Visit) -> ActionDone:
    request = visit.box.call(approvals.decide, visit.text("token"), decision, for_good=visit.text("term") == "for good")
    return ActionDone(f"{decision.capitalize()} {request.job_id}.", "/approvals")


ROUTES = [
    page("/approvals", show),
    action("/approvals/approve", partial(decide, "approved")),
    action("/approvals/deny", partial(decide, "denied")),
]
