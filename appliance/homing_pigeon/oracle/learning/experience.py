"""Drawing lessons from how jobs end, and bringing them to the next opinion.

A lesson is made from a job's text, its exit code and the box's facts. Output is never read, so none can be carried.
"""

import re
from typing import NamedTuple

from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.run import Ending
from homing_pigeon.oracle.learning.features import JobFeatures
from homing_pigeon.oracle.opinion import Opinion
from homing_pigeon.store import learning
from homing_pigeon.store.database import Database
from homing_pigeon.store.learning import Lesson

NOT_FOUND = 127
_TOOL = re.compile(r"[\w+][\w.+-]{0,63}")


class Recollection(NamedTuple):
    verdict: str
    facts: str = ""  # in our words, about the key's own jobs
    hearsay: str = ""  # in a model's words
    applied: tuple[Lesson, ...] = ()


def recall(db: Database, case: JobFeatures, opinion: Opinion, settings: Settings) -> Recollection:
    """The same job's failure overrules the reading of its text. A corroborated candidate only settles an abstention."""
    verdict, facts, hearsay, applied = opinion.verdict, [], [], []
    for lesson in learning.lessons_about(db, case.record.key, case.digest):
        if not _concerns(lesson, case, settings):
            continue
        if _has_lapsed(lesson, case, opinion):
            learning.end(db, lesson, "lapsed")
            continue
        applied.append(lesson)
        if lesson.kind == "candidate":
            hearsay.append(f"Local model's lesson, {lesson.status}: {lesson.text}")
        elif lesson.kind == "failed_before" or opinion.verdict != "likely_success":
            facts.append(lesson.text)
        if lesson.kind == "failed_before" or (lesson.status == "corroborated" and verdict == "no_opinion"):
            verdict = "likely_failure"
    return Recollection(verdict, " ".join(facts[-2:]), " ".join(hearsay[:2]), tuple(applied))


def absorb(
    db: Database, case: JobFeatures, opinion: Opinion, applied: tuple[Lesson, ...], ending: Ending, settings: Settings
) -> None:
    for lesson in applied:
        if ending.exit_code == 0 and lesson.kind != "absent_tool":
            learning.end(db, lesson, "retired")
        elif lesson.kind == "candidate":
            learning.confirm(db, lesson, settings.oracle_learning_promote_after)
    if ending.exit_code == 0:
        return
    key, job_id, tool = case.record.key, case.record.job_id, opinion.subject or ""
    if case.digest:
        how = "timed out" if ending.halt == "timed_out" else f"exited with {ending.exit_code}"
        text = f"This same script failed before in the same environment: job {job_id} {how}."
        learning.learn(
            db, Lesson(key, "failed_before", case.digest, _state(case, opinion), text, "verified", 1, job_id)
        )
    if (
        ending.exit_code == NOT_FOUND
        and _TOOL.fullmatch(tool)
        and _names(case, tool)
        and not case.environment.which(tool)
    ):
        text = f"{tool} is absent from this box: job {job_id} ended for want of it."
        learning.learn(db, Lesson(key, "absent_tool", tool, "", text, "verified", 1, job_id))


def _concerns(lesson: Lesson, case: JobFeatures, settings: Settings) -> bool:
    if lesson.kind == "candidate":
        return settings.oracle_learning_model and lesson.subject in case.written
    return lesson.kind == "failed_before" or _names(case, lesson.subject)


def _has_lapsed(lesson: Lesson, case: JobFeatures, opinion: Opinion) -> bool:
    if lesson.kind == "absent_tool":
        return case.environment.which(lesson.subject) is not None
    return lesson.kind == "failed_before" and lesson.environment != _state(case, opinion)


def _state(case: JobFeatures, opinion: Opinion) -> str:
    """The reading of a job's text changes when the module or file that it lacked has come, wherever that is."""
    return f"{case.environment_digest} {opinion.verdict} {opinion.cause}"


def _names(case: JobFeatures, tool: str) -> bool:
    """A job with a PATH of its own says nothing about the box's tools."""
    if "PATH" in case.job.env or tool not in case.written:
        return False
    return re.search(rf"(?<![\w./+-]){re.escape(tool)}(?![\w./+-])", case.written) is not None
