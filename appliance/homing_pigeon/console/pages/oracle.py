"""The Oracle: its accuracy over time, misses, lessons, alerts, briefs and quarantine. Ask it a question."""

from homing_pigeon.console.chart import accuracy_points
from homing_pigeon.console.routing import ActionDone, PageContent, Visit, action, page
from homing_pigeon.control.operations import alerts, overview, records
from homing_pigeon.errors import UsageError
from homing_pigeon.owner import operations as owner

_MOST_ROWS = 20


def show(visit: Visit) -> PageContent:
    call = visit.box.call
    history = call(overview.accuracy_history)
    values = {
        "record": call(records.oracle, _MOST_ROWS),
        "period": history.period,
        "points": accuracy_points(history),
        "alerts": call(alerts.alerts, _MOST_ROWS),
        "briefs": call(alerts.briefs),
        "quarantined": call(records.quarantined, _MOST_ROWS),
        "answers": list(visit.state.answers.copy()),
    }
    return PageContent("oracle.html", values)


def ask(visit: Visit) -> ActionDone:
    if not (question := visit.text("question")):
        raise UsageError("Type a question first.")
    visit.state.answers.appendleft((question, visit.box.call(owner.ask, question, "console").text))
    return ActionDone("", "/oracle")


ROUTES = [page("/oracle", show), action("/oracle/ask", ask)]
