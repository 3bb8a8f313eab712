"""What the gateway's key may do, for the consent page. Only the box knows, so the box is asked."""

import asyncio
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import anyio.to_thread

from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import PigeonError
from homing_pigeon.sender.client import Client

log = logging.getLogger(__name__)

_PAGE_WAIT_SEC = 3
_VIEWS = {
    "full": "See all output and file content, secrets included.",
    "redacted": "See output and file content, with recognised secrets taken out.",
    "summary": "See whether a job worked, but not its output.",
    "attested": "See only yes-or-no facts about a job.",
}
_APPROVALS = {
    "off": "Jobs run without asking you.",
    "flagged": "A job that looks destructive waits for your approval.",
    "always": "Every job waits for your approval.",
}


class KeySummary:
    """Asks once for each pairing code, so that a stranger who reloads the page makes no work for the box."""

    def __init__(self, settings: Settings, transport: str | None) -> None:
        self.name = next(iter(settings.keyring)).name
        self._settings, self._transport = settings, transport
        self._asked_for = 0.0
        self._answer: asyncio.Task[list[str]] | None = None

    async def rules(self, pairing_made_at: float) -> list[str]:
        """Sentences for the owner, or none if the box has not answered yet."""
        if self._answer is None or self._asked_for != pairing_made_at:
            self._asked_for = pairing_made_at
            self._answer = asyncio.create_task(anyio.to_thread.run_sync(self._ask, abandon_on_cancel=True))
        answered, _ = await asyncio.wait([self._answer], timeout=_PAGE_WAIT_SEC)
        return answered.pop().result() if answered else []

    def _ask(self) -> list[str]:
        try:
            with Client(self._settings, transport=self._transport) as client:
                info = client.wait(client.submit(kind="box_info"), timeout=120).members.get("info")
        except PigeonError as error:
            log.warning("the box did not say what the key may do: %s", error)
            return []
        return list(describe_key(info)) if info else []


def describe_key(info: Mapping[str, Any]) -> Iterator[str]:
    """An outline of a `box_info` answer. It counts hosts, folders and secrets, since a stranger may see the page."""
    kinds, folders = set(info["kinds"]), info["folders"]
    if kinds & {"exec", "runbook", "start_service"}:
        yield _scripts(info)
    elif info["recipes"]:
        yield f"Run {len(info['recipes'])} of your recipes, and no script of its own."
    else:
        yield "Run no programs."
    if folders:
        yield f"Read {len(folders)} of your folders, and change {sum(folder['writable'] for folder in folders)}."
    if secrets := info.get("secrets"):
        yield f"Use {len(secrets)} of your job secrets."
    yield _VIEWS[info["view"]]
    yield _APPROVALS[info["approval"]]


def _scripts(info: Mapping[str, Any]) -> str:
    if not info.get("sandboxed"):
        return "Run scripts with no sandbox: they can do all that the box's user can."
    if info["network"] == "open":
        return "Run scripts in a sandbox, with your machine's whole network."
    if info["hosts"]:
        return f"Run scripts in a sandbox, and reach {len(info['hosts'])} of your listed hosts."
    return "Run scripts in a sandbox, with no network."
