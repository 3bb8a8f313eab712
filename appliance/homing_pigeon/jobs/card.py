"""The card that shows a held job to the owner, and the digest that binds an approval to what the card showed."""

import hashlib
import json
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields

from pydantic import BaseModel

from homing_pigeon.config.job_secrets import JobSecret
from homing_pigeon.config.sections import OfferedFolder
from homing_pigeon.disclosure.findings import Findings
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.messages import InputFile, Step
from homing_pigeon.store.jobs import JobRecord
from homing_pigeon.text import one_line, printable
from homing_pigeon.workspaces.plain_text import is_text

_LARGEST_FILE_SHOWN = 64 * 1024


def approval_digest(record: JobRecord, spec: JobSpec) -> str:
    """The Oracle's findings are left out: they may change while a job waits, and do not change what runs."""
    return _hash((record.digest, _program_digests(spec), list(_effects(spec))))


def released_digest(record: JobRecord, spec: JobSpec) -> str | None:
    """The digest of 1.0.0, for a job that was held then. None if that release's card left out part of this job."""
    if spec.cwd or spec.members or spec.secrets or any(file.executable for file in spec.files):
        return None
    if spec.outputs or spec.reply_to or spec.queries or spec.script_url or any(file.url for file in spec.files):
        return None
    files = {file.name: hashlib.sha384(file.content or b"").hexdigest() for file in spec.files}
    return _hash((record.digest, _program_digests(spec), spec.env, files, spec.workspace, float(spec.timeout_sec)))


def card_text(
    record: JobRecord, spec: JobSpec, findings: Findings, notice: str = "", conceal: Callable[[str], str] = str
) -> str:
    """Nothing is cut. Each fact is one line and each script line is numbered, so neither can pose as the other."""
    facts = [f"Key: {record.key_name}", f"Digest: {approval_digest(record, spec)[:16]}", *_effects(spec)]
    facts += [f"The judge objects: {objection.text}" for objection in findings.objections or ()]
    if opinion := findings.prediction:
        repaired = " (shown as repaired)" if opinion.repaired else ""
        facts.append(f"The Oracle's opinion{repaired}: {opinion.verdict.replace('_', ' ')}. {opinion.note}")
    lines = [f"Job {record.job_id} waits for your approval.", *filter(None, [notice])]
    lines += [one_line(fact, len(fact)) for fact in map(conceal, facts)]
    for name, text in spec.members.items():
        if isinstance(text, str) and "\n" in text:  # its one line above is exact, and this is easier to read
            lines += ["", f"Its {name}, line by line:", *_numbered(conceal(text))]
    for file in spec.files:
        lines += _sent_file(file, conceal)
    for program in spec.programs:
        command = conceal(shlex.join((*program.interpreter, program.file_name, *program.args)))
        script = conceal(program.script.decode(errors="backslashreplace"))
        lines += ["", f"Runs: {one_line(command, len(command))}", *_numbered(script)]
    return "\n".join(lines)


def _sent_file(file: InputFile, conceal: Callable[[str], str]) -> list[str]:
    """The text of a file that came with the job, since a harmless script may run it."""
    if not file.content:
        return []
    name = one_line(name := conceal(file.name), len(name))
    if len(file.content) > _LARGEST_FILE_SHOWN or not is_text(file.content):
        return ["", f"The file {name} is NOT SHOWN: it is binary or long, with {len(file.content)} bytes."]
    return ["", f"The file {name}, line by line:", *_numbered(conceal(file.content.decode(errors="backslashreplace")))]


def _numbered(text: str) -> list[str]:
    return [f"{number}| {line}" for number, line in enumerate(printable(text).removesuffix("\n").split("\n"), 1)]


def _effects(spec: JobSpec) -> Iterator[str]:
    """A line for each labelled field that is set, or for each item of one that is a list or a mapping."""
    for field in fields(spec):
        label, value = field.metadata.get("label"), getattr(spec, field.name)
        if spec.wanted_hosts and field.name in ("timeout_sec", "view"):
            continue  # a request for hosts runs nothing, and its timeout could be taken for the grant's
        if label and isinstance(value, Mapping):
            yield from (f"{label}: {name}={shlex.quote(_describe(value[name]))}" for name in sorted(value))
        elif label and value:
            yield from (f"{label}: {_describe(item)}" for item in (value if isinstance(value, list) else [value]))


def _describe(value: object) -> str:
    match value:
        case str():
            return value
        case float() | int() if not isinstance(value, bool):
            return f"{value:.12g}"
        case tuple():
            return shlex.join(value)
        case InputFile():
            return _describe_file(value) + ", executable" * value.executable
        case Step():  # its scripts are among the programs
            return value.name + (f" (at most {value.timeout_sec:g} s)" if value.timeout_sec else "")
        case OfferedFolder(review=True, writable=True):
            return f"{value.path}, in a private copy that you review"
        case OfferedFolder():
            return f"{value.path}, which it may {'CHANGE' if value.writable else 'read'}"
        case JobSecret():
            return f"sent only to {', '.join(value.hosts)}"
        case BaseModel():
            return value.model_dump_json(exclude_defaults=True)
    return json.dumps(value, ensure_ascii=False)


def _describe_file(file: InputFile) -> str:
    if file.url is None:
        return f"{file.name} (SHA-384 {hashlib.sha384(file.content or b'').hexdigest()[:16]})"
    pin = f"SHA-384 {file.sha384[:16]}" if file.sha384 else "not pinned, so it may hold anything"
    return f"{file.name} ({pin}), downloaded from {file.url}"


def _program_digests(spec: JobSpec) -> list[object]:
    return [(each.interpreter, hashlib.sha384(each.script).hexdigest(), each.args) for each in spec.programs]


def _hash(parts: object) -> str:
    return hashlib.sha384(json.dumps(parts, sort_keys=True).encode()).hexdigest()
