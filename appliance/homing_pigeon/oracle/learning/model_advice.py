"""What the local model is asked on the side: a note on a job, and a lesson from a failure. Neither sees any output."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.llm.client import LocalModel, ModelError
from homing_pigeon.oracle.learning.features import JobFeatures
from homing_pigeon.store import learning
from homing_pigeon.threads import start_thread

ASIDES_AT_ONCE = 2  # more are skipped, which leaves the model's other turns to `ask` and the owner
_SCRIPT_CHARS = 3000
_SENTENCE_CHARS = 240
_SHORTEST_TRIGGER = 4
_TASK = "You review scripts that run on your owner's machine."
_NOTE = "Static analysis says {verdict}. In one sentence, what is most likely to make this script fail?"
_LESSON = (
    "This script failed with exit code {code}. Reply with two lines. First, the few words from the script that made it"
    " fail, copied exactly. Second, one sentence on why a script that holds them fails on this machine."
)


class ModelAdvice:
    def __init__(self, context: AppContext, model: LocalModel) -> None:
        self._context = context
        self._model = model
        self._turns = threading.BoundedSemaphore(ASIDES_AT_ONCE)

    def note(self, case: JobFeatures, verdict: str) -> Future[str | None] | None:
        script = "\n".join(program.script[: 8 * _SCRIPT_CHARS].decode(errors="replace") for program in case.programs)
        return self._aside(lambda: " ".join(self._ask(script, _NOTE.format(verdict=verdict)).split())[:_SENTENCE_CHARS])

    def propose(self, case: JobFeatures, exit_code: int) -> None:
        self._aside(lambda: self._propose(case, exit_code))

    def _propose(self, case: JobFeatures, exit_code: int) -> None:
        lines = self._ask(case.written, _LESSON.format(code=exit_code)).splitlines()
        trigger = lines[0].strip("`\"' ") if lines else ""
        if len(lines) > 1 and len(trigger) >= _SHORTEST_TRIGGER and trigger in case.written:
            lines = lines[1:]
        elif _SHORTEST_TRIGGER <= len(case.written) <= _SCRIPT_CHARS:
            trigger = case.written  # the model named no part, so the lesson is about the whole script
        else:
            return
        text = " ".join(" ".join(lines).split())[:_SENTENCE_CHARS]
        key, job_id = case.record.key, case.record.job_id
        if redactor_for(self._context.settings).is_clean(trigger):
            learning.learn(
                self._context.db, learning.Lesson(key, "candidate", trigger, "", text, "uncorroborated", 0, job_id)
            )

    def _ask(self, script: str, question: str) -> str:
        settings = self._context.settings
        shown = redactor_for(settings).text(script)[:_SCRIPT_CHARS]
        task = f"{_TASK}\n{settings.owner_instructions or ''}".strip()
        return self._model.answer(task, shown, question, max_chars=2 * _SENTENCE_CHARS)

    def _aside(self, work: Callable[[], str | None]) -> Future[str | None] | None:
        if not self._model.available or not self._turns.acquire(blocking=False):
            return None
        future: Future[str | None] = Future()

        def run() -> None:
            answer = None
            try:
                answer = work()
            except ModelError:
                pass  # it has been logged, and the job does without
            finally:
                self._turns.release()
                future.set_result(answer)

        start_thread("counsel", run)
        return future
