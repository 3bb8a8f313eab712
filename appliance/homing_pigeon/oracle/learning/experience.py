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


class LessonEffect(NamedTuple):
    """The verdict on a job once past lessons are applied, and what those lessons say."""

    verdict: str
    facts: str = ""  # in our words, about the key's own jobs
    model_claims: str = ""  # in a model's words
    applied: tuple[Lesson, ...] = ()


def recall(db: Database, features: JobFeatures, opinion: Opinion, settings: Settings) -> LessonEffect:
    """Apply the lessons that concern a job to its opinion.

    An earlier failure of the same job overrules the reading of its text. A corroborated candidate only settles an
    abstention.
    """
    verdict, facts, model_claims, applied = opinion.verdict, [], [], []
    for lesson in learning.lessons_about(db, features.record.key, features.digest):
        if not _concerns(lesson, features, settings):
            continue
        if _has_lapsed(lesson, features, opinion):
            learning.end(db, lesson, "lapsed")
            continue
        if lesson.kind == "absent_tool" and lesson.subject != _absent_tool(opinion):
            continue  # the job has the word in it, but does not fail for want of the tool
        applied.append(lesson)
        if lesson.kind == "candidate":
            model_claims.append(f"Local model's lesson, {lesson.status}: {lesson.text}")
        else:
            facts.append(lesson.text)
        if lesson.kind == "failed_before" or (lesson.status == "corroborated" and verdict == "no_opinion"):
            verdict = "likely_failure"
    return LessonEffect(verdict, " ".join(facts[-2:]), " ".join(model_claims[:2]), tuple(applied))


def update_lessons(
    db: Database,
    features: JobFeatures,
    opinion: Opinion,
    applied: tuple[Lesson, ...],
    ending: Ending,
    settings: Settings,
) -> None:
    """Retire or confirm the lessons that were applied to a job, and draw new ones if it failed."""
    for lesson in applied:
        if ending.exit_code == 0 and lesson.kind != "absent_tool":
            learning.end(db, lesson, "retired")
        elif lesson.kind == "candidate":
            learning.confirm(db, lesson, settings.oracle_learning_promote_after)
    if ending.exit_code == 0:
        return
    key, job_id, tool = features.record.key, features.record.job_id, _absent_tool(opinion)
    if features.digest:
        how = "timed out" if ending.halt == "timed_out" else f"exited with {ending.exit_code}"
        text = f"This same script failed before in the same environment: job {job_id} {how}."
        learning.learn(
            db,
            Lesson(
                key, "failed_before", features.digest, _failure_context(features, opinion), text, "verified", 1, job_id
            ),
        )
    if (
        ending.exit_code == NOT_FOUND
        and _TOOL.fullmatch(tool)
        and _mentions_tool(features, tool)
        and not features.environment.which(tool)
    ):
        text = f"{tool} is absent from this box: job {job_id} ended for want of it."
        learning.learn(db, Lesson(key, "absent_tool", tool, "", text, "verified", 1, job_id))


def _concerns(lesson: Lesson, features: JobFeatures, settings: Settings) -> bool:
    if lesson.kind == "candidate":
        # A candidate's `environment` is the language of the job that taught it. Version 1.0.0 stored none.
        is_alike = lesson.environment in ("", features.language) and _has_words(features.written, lesson.subject)
        return settings.oracle_learning_model and is_alike
    return lesson.kind == "failed_before" or _mentions_tool(features, lesson.subject)


def _has_words(text: str, words: str) -> bool:
    """Whether a text holds these words, and not merely as part of longer ones."""
    return words in text and re.search(rf"(?<!\w){re.escape(words)}(?!\w)", text) is not None


def _absent_tool(opinion: Opinion) -> str:
    """The tool for want of which a job is expected to fail, if any."""
    return opinion.subject if opinion.cause in ("absent_tool", "absent_interpreter") else ""


def _has_lapsed(lesson: Lesson, features: JobFeatures, opinion: Opinion) -> bool:
    if lesson.kind == "absent_tool":
        return features.environment.which(lesson.subject) is not None
    return lesson.kind == "failed_before" and lesson.environment != _failure_context(features, opinion)


def _failure_context(features: JobFeatures, opinion: Opinion) -> str:
    """A value that changes when an earlier failure no longer applies.

    It includes the opinion, which changes when the module or file that the job lacked has come, wherever that is.
    """
    return f"{features.environment_digest} {opinion.verdict} {opinion.cause}"


def _mentions_tool(features: JobFeatures, tool: str) -> bool:
    """Whether the job's text names a tool. A job with a PATH of its own says nothing about the box's tools."""
    if "PATH" in features.job.env or tool not in features.written:
        return False
    return re.search(rf"(?<![\w./+-]){re.escape(tool)}(?![\w./+-])", features.written) is not None
