"""Carry tool calls to the box, side by side: send, report progress, wait, and cancel."""

import logging
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import anyio
from anyio import to_thread

from homing_pigeon.errors import PigeonError, Unavailable
from homing_pigeon.sender.client import Client, NoReply
from homing_pigeon.sender.result import Result
from homing_pigeon.sender.tools.declaring import WAIT_SEC
from homing_pigeon.sender.tools.shortening import Reply

log = logging.getLogger(__name__)

T = TypeVar("T")

MOST_WAITING = 256  # each takes a thread; further calls wait for one
PROGRESS_SEC = 2
STATUS_SEC = 5
CANCEL_SEC = 2
_MOST_REMEMBERED = 10_000

# Sends the host a progress message about the current call. It is None if the host asked for none.
report_progress: ContextVar[Callable[[float, str], Awaitable[None]] | None] = ContextVar("progress", default=None)

_STATES = {"queued": "Waiting for its turn", "held": "Waiting for the owner's approval", "running": "Running"}


class Unfinished(Exception):
    """The wait ended before the job did. `reply` tells the model how to go on."""

    def __init__(self, job_id: str, status: Reply) -> None:
        self.reply = {"job_id": job_id, "pending": True, **status}
        self.reply["next"] = "Call wait_for_job, job_status or cancel_job."


class JobLost(PigeonError):
    """The job's result cannot be had now. The message says what to do, and the error carries the job's id."""

    def __init__(self, job_id: str, message: str) -> None:
        super().__init__(message)
        self.job_id = job_id


class BoxCalls:
    """An async face for one Client. With `by_mail` it asks for no status unbidden, since mail is slow and rationed."""

    def __init__(self, client: Client, *, by_mail: bool) -> None:
        self.client, self._by_mail = client, by_mail
        self._threads = anyio.CapacityLimiter(MOST_WAITING)
        self._sent: dict[str, None] = {}

    async def run(self, wait_sec: float = WAIT_SEC, **members: Any) -> Result:
        """Send a job and wait for it. If the call is cancelled, so is the job, whose id nobody else has."""
        job_id = str(uuid.uuid4())
        self._remember(job_id)

        def send_and_wait() -> Result:
            self.client.submit(job_id=job_id, **members)
            return self.client.wait(job_id, wait_sec)

        try:
            return await self._result(job_id, send_and_wait, ask_why=wait_sec > 0)
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(CANCEL_SEC, shield=True):
                await self._in_thread(partial(self._cancel, job_id))
            raise

    async def wait(self, job_id: str, wait_sec: float) -> Result:
        """Wait for a job that was sent earlier. Cancelling this call only ends the wait."""
        deadline = time.monotonic() + wait_sec

        def wait() -> Result:
            if job_id not in self._sent:
                with suppress(NoReply):
                    return self.client.wait(job_id, 0)
                self._check_known(job_id)
            return self.client.wait(job_id, max(0, deadline - time.monotonic()))

        return await self._result(job_id, wait, ask_why=wait_sec > 0)

    async def ask(self, question: Callable[[Client], Reply]) -> Reply:
        """Make a call that starts no job."""
        return await self._with_progress(partial(question, self.client), None)

    async def _result(self, job_id: str, wait: Callable[[], Result], *, ask_why: bool) -> Result:
        try:
            return await self._with_progress(wait, job_id)
        except NoReply:
            if self._by_mail or not ask_why:
                raise Unfinished(job_id, {}) from None
        except Unavailable as error:
            advice = "Call job_status before you send it again."
            raise JobLost(job_id, f"{error} Job {job_id} may have reached the box and may run. {advice}") from None
        return await self._in_thread(partial(self._late_result, job_id))

    def _late_result(self, job_id: str) -> Result:
        """Find out why a result has not come. Returns it if the job has just finished."""
        match self._status(job_id, STATUS_SEC):
            case {"state": "finished"}:
                try:
                    return self.client.wait(job_id, STATUS_SEC)
                except (NoReply, Unavailable):
                    lost = f"Job {job_id} has finished, but its result has not come. Read its output with query_job."
                    raise JobLost(job_id, lost) from None
            case {"state": "unknown"}:
                raise _unknown(job_id)
            case {"state": state} as status:
                progress = {name: status[name] for name in ("state", "elapsed_sec", "tail") if name in status}
                raise Unfinished(job_id, progress | {"note": f"{_STATES.get(state, state)}."})
            case _:
                silent = "The box has not answered. The owner could check that it is running and has this key."
                raise Unfinished(job_id, {"note": silent})

    def _check_known(self, job_id: str) -> None:
        status = self._status(job_id, WAIT_SEC if self._by_mail else 2 * STATUS_SEC)
        if "state" not in status:
            silent = f"The box did not say whether it has a job {job_id}. Check the id, and that the box is running."
            raise JobLost(job_id, silent)
        if status["state"] == "unknown":
            raise _unknown(job_id)

    def _status(self, job_id: str, timeout: float) -> Reply:
        """The job's status, or nothing if the box does not answer in time."""
        try:
            return self.client.status(job_id, timeout)
        except (NoReply, Unavailable):
            return {}

    def _cancel(self, job_id: str) -> None:
        try:
            with suppress(NoReply):  # nobody is left to read the answer
                self.client.cancel(job_id, 0)
        except PigeonError as error:
            log.warning("Job %s could not be cancelled, and may still run: %s", job_id, error)

    async def _with_progress(self, work: Callable[[], T], job_id: str | None) -> T:
        if (report := report_progress.get()) is None:
            return await self._in_thread(work)
        async with anyio.create_task_group() as group:
            group.start_soon(self._keep_reporting, report, job_id)
            try:
                return await self._in_thread(work)
            except PigeonError as error:
                failure = error  # raised outside the group, which would wrap it in an ExceptionGroup
            finally:
                group.cancel_scope.cancel()
        raise failure

    async def _keep_reporting(self, report: Callable[[float, str], Awaitable[None]], job_id: str | None) -> None:
        began, pause = time.monotonic(), float(PROGRESS_SEC)
        while True:
            await anyio.sleep(pause)
            pause = min(pause * 1.5, 5 * PROGRESS_SEC)
            status: Reply = {}
            if job_id and not self._by_mail:
                with anyio.move_on_after(PROGRESS_SEC):
                    status = await self._in_thread(partial(self._status, job_id, PROGRESS_SEC))
            words = [_STATES.get(status.get("state", ""), "Waiting for the box"), *status.get("tail", [])[-1:]]
            await report(round(time.monotonic() - began, 1), ": ".join(words)[:200])

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)

    def _remember(self, job_id: str) -> None:
        self._sent[job_id] = None
        if len(self._sent) > _MOST_REMEMBERED:
            del self._sent[next(iter(self._sent))]


def _unknown(job_id: str) -> JobLost:
    return JobLost(
        job_id, f"The box has no job {job_id} from this key. Check the id, or ask again if it was just sent."
    )
