"""Ask the local model, in the background, for a note on a job or a lesson from a failure. It is shown no output."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.llm.client import LocalModel, ModelError
from homing_pigeon.oracle.learning.features import JobFeatures
from homing_pigeon.store import learning
from homing_pigeon.threads import start_thread

if TYPE_CHECKING:
    from concurrent.futures import Future

BACKGROUND_REQUESTS = 2  # more are skipped, which leaves the model's other slots to `ask` and the owner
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
        self._slots = threading.BoundedSemaphore(BACKGROUND_REQUESTS)

    def note(self, features: JobFeatures, verdict: str) -> "Future[str | None] | None":
        script = "\n".join(
            program.script[: 8 * _SCRIPT_CHARS].decode(errors="replace") for program in features.programs
        )
        return self._in_background(
            lambda: " ".join(self._ask(script, _NOTE.format(verdict=verdict)).split())[:_SENTENCE_CHARS]
        )

    def propose(self, features: JobFeatures, exit_code: int) -> None:
        self._in_background(lambda: self._propose(features, exit_code))

    def _propose(self, features: JobFeatures, exit_code: int) -> None:
        lines = self._ask(features.written, _LESSON.format(code=exit_code)).splitlines()
        trigger = lines[0].strip("`\"' ") if lines else ""
        if len(lines) > 1 and len(trigger) >= _SHORTEST_TRIGGER and trigger in features.written:
            lines = lines[1:]
        elif _SHORTEST_TRIGGER <= len(features.written) <= _SCRIPT_CHARS:
            trigger = features.written  # the model named no part, so the lesson is about the whole script
        else:
            return
        text = " ".join(" ".join(lines).split())[:_SENTENCE_CHARS]
        key, job_id = features.record.key, features.record.job_id
        if redactor_for(self._context.settings).is_clean(trigger):
            learning.learn(
                self._context.db,
                learning.Lesson(key, "candidate", trigger, features.language, text, "uncorroborated", 0, job_id),
            )

    def _ask(self, script: str, question: str) -> str:
        settings = self._context.settings
        shown = redactor_for(settings).text(script)[:_SCRIPT_CHARS]
        task = f"{_TASK}\n{settings.owner_instructions or ''}".strip()
        return self._model.answer(task, shown, question, max_chars=2 * _SENTENCE_CHARS)

    def _in_background(self, work: Callable[[], str | None]) -> "Future[str | None] | None":
        """Run `work` in a thread. Return None, and skip it, if the model is unavailable or every slot is taken."""
        if not self._model.available or not self._slots.acquire(blocking=False):
            return None
        from concurrent.futures import Future

        future: Future[str | None] = Future()

        def run() -> None:
            answer = None
            try:
                answer = work()
            except ModelError:
                pass  # it has been logged, and the job does without
            finally:
                self._slots.release()
                future.set_result(answer)

        start_thread("model-advice", run)
        return future
