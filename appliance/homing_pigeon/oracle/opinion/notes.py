"""What to tell the assistant. A note may leave the box under any view, so it repeats only the job's own words."""

import re
from collections.abc import Sequence

from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.oracle.opinion.status import Status

_MOST_SUBJECT = 120
_NOTES = {
    "absent_interpreter": "The interpreter {} is not installed here. Name one that is; a ping gives the default.",
    "absent_tool": "The command {} is not on the job's PATH. Use another tool, or check for it with `command -v`.",
    "absent_module": "The Python module {} is not installed. Use the standard library, or send the module in `files`.",
    "absent_file": "The path {} will not exist. Create it first, send it in `files`, or correct the path.",
    "file_exists": "The path {} will already exist or not be empty. Use `mkdir -p`, `ln -sf`, `rm -r` or another name.",
    "wrong_file_type": "The path {} is a folder where a file is needed, or the reverse. Correct the path or add `-r`.",
    "not_executable": "The file {} is not executable. Run `chmod +x` on it, or pass it to its interpreter.",
    "read_only": "The path {} is read-only for this job. Write in $HOME, /tmp or a writable workspace instead.",
    "no_network": "The command {} needs a network that this job cannot reach. Ask for the host, or use `files`.",
    "no_privilege": "The command {} needs privileges or a system service that the sandbox withholds. Do without it.",
    "no_repository": "The command {} will run outside a Git repository. Run `git init`, or use a workspace with one.",
    "no_identity": "The command {} needs an author. Set `user.name` and `user.email` with `git config` first.",
    "no_input": "The call {} waits for input, and a job's standard input is empty. Pass values in `args` or `env`.",
    "syntax_error": "Syntax error: {}. Correct it and send the job again.",
    "bashism": 'The script uses {}, which this `sh` lacks. Set `interpreter` to ["bash"], or write POSIX shell.',
    "windows_script": "{} is PowerShell or cmd, and this job runs in a Unix shell. Rewrite it as a POSIX script.",
    "windows_line_ends": "The script has Windows (CRLF) line ends or a byte-order mark. Send it with plain LF ends.",
    "wrong_language": 'The script is Python, but a shell will read it. Set `interpreter` to ["python3"].',
    "unset_variable": "The variable {} is not set. Pass it in `env` or `args`, or give it a default.",
    "bad_substitution": "The expansion of {} is not valid in this shell. Correct the `${{...}}`.",
    "arithmetic": "The shell cannot calculate {}. Use whole numbers, and do not divide by zero.",
    "bad_usage": "The command {} will refuse its arguments or input. Check them, and quote values that may be empty.",
    "failing_exit": "The script reaches {} and ends with a failing status. Check the condition that leads there.",
    "false_condition": "The check {} will come out false, and that becomes the exit code. Use `if`, or add `|| true`.",
    "broken_pipe": "{} closes the pipe early, which `pipefail` counts as a failure. Limit the input instead.",
    "endless_loop": "A loop never ends, so the job will time out. Give it a way out.",
    "timeout": "The command under {} outlasts its limit. Raise the limit or shorten the wait.",
    "exception": "Python will raise {}, and nothing catches it. Correct the code, or handle the error.",
}
# Causes whose subject is always the parser's wording or one of our own tables', never a value.
_OUR_WORDS = ("syntax_error", "bashism")


def explain(status: Status, programs: Sequence[Program], environment: JobEnvironment) -> tuple[str, str]:
    """The note and the subject that may be disclosed."""
    subject = shown = status.subject
    if status.cause not in _OUR_WORDS:
        ours = status.cause == "exception" and subject.endswith(("Error", "Exception")) and subject.isalpha()
        subject = subject if ours or _is_own(subject, programs, environment) else ""
        shown = f"`{subject}`" if subject else "on that line"
    note = _NOTES[status.cause].format(shown)
    return (f"Line {status.line}: {note}" if status.line else note), subject


def _is_own(subject: str, programs: Sequence[Program], environment: JobEnvironment) -> bool:
    """Whether the sender wrote every part of it. A computed value may hold something of the machine's."""
    if len(subject) > _MOST_SUBJECT or not subject.isprintable():
        return False
    texts = [
        " ".join([*program.interpreter, *program.args, *environment.staged]).encode(errors="replace")
        for program in programs
    ]
    texts += [*(program.script for program in programs), *filter(None, environment.staged.values())]
    return all(any(part.encode() in text for text in texts) for part in re.split("[/ ]", subject))
