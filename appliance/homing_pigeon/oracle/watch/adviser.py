"""In `oracle` mode, ask the local model whether a running job does harm that its script does not state."""

import logging
import re
import time
from collections.abc import Callable, Sequence
from functools import partial

from homing_pigeon.config.settings import Settings
from homing_pigeon.llm.client import LocalModel, ModelError
from homing_pigeon.threads import start_thread

log = logging.getLogger(__name__)

_REST_SEC = 10
_SCRIPT_BYTES = 4000
_INSTRUCTIONS = (
    "You watch a job for the owner of the machine that runs it. You are shown its script and the commands that it is"
    " running now. If those commands are plainly doing harm that the script does not state, answer with one line:"
    " KILL: and the reason. In every other case, and when in doubt, answer CONTINUE."
)
_ORDER = re.compile(r"KILL(?:: *([^\n]{1,300})|\.?)")


class Adviser:
    """Asks in the background whenever new commands appear. Only an answer that is exactly KILL ends the job."""

    def __init__(self, model: LocalModel, settings: Settings, script: bytes, order_kill: Callable[[str], None]) -> None:
        self._model, self._order_kill, self._timeout = model, order_kill, settings.remediation_oracle_timeout_sec
        self._instructions = "\n\n".join(filter(None, (_INSTRUCTIONS, settings.inference.watch_system)))
        self._script = script[:_SCRIPT_BYTES].decode(errors="replace")
        self._seen: set[str] = set()
        self._free_at = 0.0

    def consider(self, commands: Sequence[str]) -> None:
        if time.monotonic() >= self._free_at and not self._seen.issuperset(commands) and self._model.available:
            self._seen, self._free_at = set(commands), float("inf")
            start_thread("adviser", partial(self._ask, commands))

    def _ask(self, commands: Sequence[str]) -> None:
        data = "\n".join(["The script:", self._script, "", "Running now:", *commands])
        try:
            answer = self._model.answer(self._instructions, data, "KILL or CONTINUE?", timeout=self._timeout)
        except ModelError as error:
            log.info("the model abstained from ending a job: %s", error.reason)
        else:
            if order := _ORDER.fullmatch(answer.strip()):
                self._order_kill(order[1] or "the local model gave no reason")
            else:
                log.info("the model abstained from ending a job")
        self._free_at = time.monotonic() + _REST_SEC
