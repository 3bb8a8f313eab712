"""Fly's Machines API, with the retries that Fly leaves to its callers."""

import os
import re
from functools import partial
from typing import Any

from homing_pigeon.errors import Unavailable
from pigeon_deploy import console
from pigeon_deploy.providers.rest import Api, Json, Refused
from pigeon_deploy.providers.target import ReplyLost, poll

NEW_APP_TRIES = 30
CAPACITY_TRIES = 6
IMAGE_TRIES = 60
_NO_CAPACITY = re.compile(r"capacity|insufficient|could not reserve", re.I)
_NO_IMAGE = re.compile(r"manifest.unknown|manifest.*not found", re.I)


def authorization(pasted: str) -> str:
    token = re.sub(r"(?i)^((bearer|flyv1)\s+)+", "", pasted)
    is_macaroon = any(part.strip().startswith(("fm2_", "fm1r_")) for part in token.split(","))
    return f"{'FlyV1' if is_macaroon else 'Bearer'} {token}"


class FlyApi(Api):
    """While `app_is_new` is set, a request about the app is repeated if Fly answers 401 or 404.

    Parts of Fly learn of a new app at different times, so one good answer does not mean that the next is good.
    """

    app_is_new = False

    def __init__(self, authorization: str) -> None:
        base = os.environ.get("FLY_FLAPS_BASE_URL", "https://api.machines.dev").rstrip("/")
        super().__init__("Fly", f"{base}/v1", authorization, "FLY_API_TOKEN")

    def send(self, method: str, path: str, **request: Any) -> Any:
        send_once = partial(super().send, method, path, **request)
        if not (self.app_is_new and path.startswith("/apps/")) or method == "DELETE":
            return send_once()
        statuses: list[int] = []

        def attempt() -> list[Any]:
            try:
                return [send_once()]  # in a list, because an empty reply is a result too
            except Refused as refusal:
                if refusal.status not in (401, 404):
                    raise
                if not statuses:
                    console.step("Waiting for Fly to know the new app")
                statuses.append(refusal.status)
                return []

        if replies := poll(attempt, NEW_APP_TRIES):
            return replies[0]
        self.app_is_new = False
        raise Unavailable(
            f"Fly still answers {statuses[-1]} to {method} {path}. A new app does that for a moment, so try again. "
            "If it lasts, check that FLY_API_TOKEN holds a token for the whole organisation."
        )

    def launch(self, path: str, body: Json, headers: dict[str, str] | None = None) -> Json:
        """POST a volume or a machine, and try again while Fly has no capacity or cannot yet see the image."""
        full = unseen = 0

        def attempt() -> Json | None:
            nonlocal full, unseen
            try:
                return dict(self.post(path, body, headers))
            except (Refused, ReplyLost) as error:
                if _NO_IMAGE.search(str(error)):
                    unseen += 1
                    if unseen == 1:
                        console.step("Waiting for Fly to see the image")
                    if unseen == IMAGE_TRIES:
                        advice = "One that was just pushed can take longer, so try again. A release's must be public."
                        raise Unavailable(f"Fly cannot find the image. {advice} {error}") from error
                elif _NO_CAPACITY.search(str(error)):
                    full += 1
                    if full == CAPACITY_TRIES:
                        advice = "Try again later, or destroy and choose another --region."
                        raise Unavailable(f"Fly has no capacity there now. {advice}") from error
                else:
                    raise
                return None

        reply = poll(attempt, CAPACITY_TRIES + IMAGE_TRIES)
        assert reply  # either count runs out first
        return reply
