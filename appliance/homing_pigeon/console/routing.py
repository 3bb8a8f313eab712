"""Turn plain functions into routes: a page reads the box and names a template, and an action changes the box."""

import hashlib
import secrets
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from homing_pigeon.console.access import is_secret
from homing_pigeon.console.box import BoxReader, BoxSnapshot
from homing_pigeon.console.rendering import render
from homing_pigeon.errors import PigeonError, Unavailable, UsageError

MAX_FORM_BYTES = 64 * 1024


@dataclass
class ConsoleState:
    box: BoxReader
    form_token: str
    # What the latest actions did, by the id in the address that each leads to. No link can put words on a page.
    notices: deque[tuple[str, str]] = field(default_factory=lambda: deque(maxlen=50))
    answers: deque[tuple[str, str]] = field(default_factory=lambda: deque(maxlen=5))  # the Oracle's, with questions


@dataclass(frozen=True)
class Visit:
    """One signed-in request. `fields` holds the parts of its path, and its query or its form."""

    state: ConsoleState
    snapshot: BoxSnapshot
    fields: Mapping[str, str]

    @property
    def box(self) -> BoxReader:
        return self.state.box

    def text(self, name: str) -> str:
        return self.fields.get(name, "").strip()

    def number(self, name: str) -> int | None:
        if not (text := self.text(name)):
            return None
        if not (text.isascii() and text.isdecimal() and len(text) < 19):
            raise UsageError(f"`{name}` must be a whole number.")
        return int(text)


class PageContent(NamedTuple):
    template: str
    values: dict[str, Any]
    live: bool = False  # whether it shows output, which grows with no change in the records


class ActionDone(NamedTuple):
    notice: str
    path: str  # of the page to show next


def page(path: str, build: Callable[[Visit], PageContent]) -> Route:
    def respond(request: Request) -> Response:
        state: ConsoleState = request.app.state.console
        snapshot = None
        try:
            snapshot = state.box.snapshot()
            version = f"{snapshot.moment} {state.box.compare_folders(snapshot, wait_sec=0)}".encode(errors="replace")
            tag = f'"{hashlib.sha256(version).hexdigest()[:24]}"'
            if request.headers.get("If-None-Match") == tag:
                return Response(status_code=304)
            content = build(Visit(state, snapshot, {**request.query_params, **request.path_params}))
            response = render(content.template, 200, **_frame(request, snapshot), **content.values)
        except (PigeonError, OSError) as error:
            status = 404 if snapshot and not isinstance(error, Unavailable | OSError) else 503
            return _problem(request, snapshot, status, "This cannot be shown", str(error))
        if not content.live:
            response.headers["ETag"] = tag
        return response

    return Route(path, respond)


def action(path: str, act: Callable[[Visit], ActionDone]) -> Route:
    def carry_out(request: Request, form: dict[str, str]) -> Response:
        state: ConsoleState = request.app.state.console
        if not is_secret(form.get("csrf", ""), state.form_token):
            return _problem(request, None, 403, "Nothing was done", "The form is not this console's. Reload the page.")
        snapshot = None
        try:
            snapshot = state.box.snapshot()
            done = act(Visit(state, snapshot, form | request.path_params))
        except (PigeonError, OSError) as error:
            return _problem(request, snapshot, 409, "That did not work", str(error))
        state.notices.append((notice_id := secrets.token_hex(4), done.notice))
        return RedirectResponse(f"{_base(request)}{quote(done.path)}?done={notice_id}", 303)

    async def respond(request: Request) -> Response:
        body = b""
        try:
            async for chunk in request.stream():
                if len(body := body + chunk) > MAX_FORM_BYTES:
                    return _problem(request, None, 413, "Nothing was done", "The form is over 64 KB.")
        except ClientDisconnect:
            return Response(status_code=400)
        return await run_in_threadpool(carry_out, request, dict(parse_qsl(body.decode(errors="replace"))))

    return Route(path, respond, methods=["POST"])


def not_found(request: Request, _error: Exception) -> Response:
    return _problem(request, None, 404, "This cannot be shown", "The console has no such page.")


def _problem(request: Request, snapshot: BoxSnapshot | None, status: int, title: str, message: str) -> Response:
    return render("problem.html", status, **_frame(request, snapshot), title=title, message=message)


def _frame(request: Request, snapshot: BoxSnapshot | None) -> dict[str, Any]:
    """The values that the layout around every page needs."""
    state: ConsoleState = request.app.state.console
    return {
        "base": _base(request),
        "section": request.scope["path"].removeprefix(_base(request)).split("/")[1],
        "csrf": state.form_token,
        "box": snapshot,
        "folders": state.box.known_folders,
        "notice": dict(state.notices.copy()).get(request.query_params.get("done", "")),
    }


def _base(request: Request) -> str:
    return str(request.scope.get("root_path", ""))
