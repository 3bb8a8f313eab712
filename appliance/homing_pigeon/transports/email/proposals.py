"""Find the script that a mail from the owner proposes: one fenced code block, among any other words."""

import re
from dataclasses import dataclass

# What a block's language runs under. With none, the box's default interpreter runs it.
INTERPRETERS = {"": None, "sh": "sh", "shell": "sh", "bash": "bash"} | dict.fromkeys(
    ("python", "python3", "py"), "python3"
)

PROPOSAL_SUBJECT = "proposal-subject"  # in a job's route: its result is an answer in that thread of the owner's

_OPENING_FENCE = re.compile(r"( {0,3})(`{3,}) ?([^`]*)")
_OPTIONS = "workspace=NAME and timeout=SECONDS"


@dataclass(frozen=True)
class ProposedScript:
    """A script to run, or with `fault`, the reason that the mail's blocks make none."""

    script: str = ""
    interpreter: str | None = None
    workspace: str | None = None
    timeout_sec: int | None = None
    fault: str | None = None


def opening_fence(line: str) -> re.Match[str] | None:
    """The indent, backticks and words of a line that opens a block of code."""
    return _OPENING_FENCE.fullmatch(line.replace("\xa0", " "))


def closes_fence(line: str, fence: re.Match[str]) -> bool:
    return line.strip().startswith(fence[2]) and not line.strip().strip("`")


def find_proposal(new_text: str) -> ProposedScript | None:
    """None if the text has no block in a language that can run. A block is taken exactly as it is written."""
    found: list[ProposedScript] = []
    lines = iter(new_text.split("\n"))
    for line in lines:
        if not (fence := opening_fence(line)):
            continue
        indent, backticks, (language, *options) = fence[1], fence[2], fence[3].split() or [""]
        script, closed = [], False
        for inner in lines:
            if closed := closes_fence(inner, fence):
                break
            script.append(inner.removeprefix(indent) + "\n")
        if language.lower() in INTERPRETERS:
            unclosed = ProposedScript(fault=f"The block has no closing {backticks[:10]} line, or the mail is too long.")
            found.append(_proposal("".join(script), language.lower(), options) if closed else unclosed)
    if len(found) > 1:
        return ProposedScript(fault=f"The mail has {len(found)} blocks of code. Send one script in one block.")
    return next(iter(found), None)


def _proposal(script: str, language: str, options: list[str]) -> ProposedScript:
    given = {name.lower(): value for name, _, value in (option.partition("=") for option in options)}
    workspace, timeout = given.pop("workspace", None), given.pop("timeout", None)
    if given or workspace == "" or not (timeout is None or re.fullmatch("[0-9]{1,9}", timeout)):
        return ProposedScript(fault=f"After its language, a block's first line takes only {_OPTIONS}.")
    if not script.strip():
        return ProposedScript(fault="The block is empty.")
    return ProposedScript(script, INTERPRETERS[language], workspace, int(timeout) if timeout else None)
