"""Present changes to a reader, file by file or as one text."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from homing_pigeon.workspaces.changes.callouts import bulk_folder, callout
from homing_pigeon.workspaces.changes.diff import FileDiff, Redact, diff_file
from homing_pigeon.workspaces.changes.versions import Change, is_folder, shown_name

PAST_THE_LENGTH = "the diff is too long"

Contents = Callable[[Change], tuple[bytes | None, bytes | None]]


@dataclass(frozen=True)
class FileReport:
    path: str  # a folder's ends in a slash
    status: str  # added, changed or removed
    diff: str
    omitted: str | None  # why the diff lacks the content
    callout: str | None  # why it deserves a closer look
    conflict: str | None  # why it cannot be applied


@dataclass
class ChangeReport:
    files: list[FileReport] = field(default_factory=list)
    unlisted: dict[str, int] = field(default_factory=dict)  # changes in package folders and git's data, by folder
    hides_new_text: bool = False  # whether redaction covers something that the changes add
    truncated: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.files or self.unlisted)

    def diff(self) -> str:
        counted = (f"# {folder}: {count:,} changes inside, not shown\n" for folder, count in self.unlisted.items())
        return "".join((*(file.diff for file in self.files), *counted))

    def counts(self) -> str:
        counts = Counter(file.status for file in self.files)
        return ", ".join(f"{counts[status]:,} {status}" for status in ("added", "changed", "removed")) + "."

    def overview(self) -> str:
        """Return the counts, and all that the owner should know before applying."""
        unseen = [f"{file.path}: {file.omitted}" for file in self.files if file.omitted]
        unseen += [f"{folder}: {count:,} changes in packages or git's data" for folder, count in self.unlisted.items()]
        sections = {
            "Cannot be applied": [f"{file.path}: {file.conflict}" for file in self.files if file.conflict],
            "Look closely, as these can run later outside the sandbox": [
                f"{file.path}: {file.callout}" for file in self.files if file.callout
            ],
            "Not shown in the diff": unseen,
        }
        lines = [self.counts()]
        for title, entries in sections.items():
            lines += [f"{title}:", *(f"  {entry}" for entry in entries)] if entries else []
        return "\n".join(lines)


def build_report(
    changes: Iterable[Change],
    contents: Contents,
    max_chars: int,
    redact: Redact | None = None,
    conflicts: Mapping[str, str] | None = None,
) -> ChangeReport:
    """Describe each change. Once the diffs reach `max_chars`, the remaining files are named but not read."""

    def shown(text: str) -> str:
        return redact(text.encode()).decode(errors="replace") if redact else text

    report, room = ChangeReport(), max_chars
    for change in changes:
        conflict, folder = (conflicts or {}).get(change.path), bulk_folder(change)
        if folder and not conflict:
            name = shown(shown_name(folder)) + "/"
            report.unlisted[name] = report.unlisted.get(name, 0) + 1
            continue
        diff = diff_file(change, *contents(change), redact) if room > 0 else FileDiff("", PAST_THE_LENGTH)
        report.truncated |= room <= 0
        report.hides_new_text |= diff.hides_new_text
        room -= len(diff.text)
        path = shown(shown_name(change.path)) + ("/" if is_folder(change.after or change.before) else "")
        why = callout(change)
        report.files.append(FileReport(path, change.status, diff.text, diff.omitted, why and shown(why), conflict))
    report.files.sort(key=lambda file: file.path)  # the order of the real names would tell a secret in one
    return report
