"""Kills during writes, edits, pushes, undos and applies. Each file must hold its old or its new content."""

import base64
import hashlib
import json
from pathlib import Path

from tests.soak.kills.scenario import Scenario, both_sides, is_temporary
from tests.support.file_tools import plant
from tests.support.trees import contents

NAMES = ["a.txt", "b.txt", "src/c.txt", "src/deep/d.txt", "node_modules/e.txt"]
_WRITER = "workspaces.changes.writer"


def files_in(folder, *, with_temporary=True):
    found = {path: content for path, (_, content) in contents(folder).items() if content is not None}
    return {path: content for path, content in found.items() if with_temporary or not is_temporary(Path(path).name)}


def check_old_or_new(found, old, new):
    paths = found.keys() | old.keys() | new.keys()
    assert [path for path in paths if found.get(path) not in (old.get(path), new.get(path))] == []


def _entry(path, content, offset=0, length=None):
    piece = base64.b64encode(content[offset:][:length]).decode()
    digest = hashlib.sha384(content).hexdigest()
    return {
        "path": path,
        "type": "file",
        "size": len(content),
        "sha384": digest,
        "offset": offset,
        "content_b64": piece,
    }


class Edits(Scenario):
    """One change at a time, in a workspace or an offered folder, against a record of what each should hold."""

    FIRST_STEPS = (
        ("os:fchmod", "before", 1),  # while a file is being written
        (f"{_WRITER}:TreeWriter._stage", "after", 2),
        ("workspaces.partial:PartialFiles.add", "after", 2),
    )
    STEPS = (
        both_sides("os:rename", "os:fchmod", "workspaces.files:WorkspaceFiles.write", calls=8)
        + both_sides("workspaces.partial:PartialFiles.add", f"{_WRITER}:TreeWriter._put", "store.jobs:Ledger.finish")
        + both_sides("workspaces.changes.history:History.begin", "workspaces.changes.history:History.end")
        + both_sides(f"{_WRITER}:TreeWriter.write", f"{_WRITER}:Journal.write", "jobs.worker:place_inputs", calls=1)
    )

    def __init__(self, *args):
        super().__init__(*args)
        self.held = {"own": {}, "project": {}}
        self.doing = None  # the job under way, its workspace, and what that will hold after it
        self.pushing = None

    def folder(self, place):
        if place == "project":
            return self.root / place
        return next(self.runner.state.glob("workspaces/k-*/own/files"), self.root / "absent")

    def text(self, lines):
        return f"{self.chance.random()}\n".encode() * lines + b"END\n"

    def work(self):
        act = self.chance.choice([self.write, self.edit, self.push, self.send_files, self.put_and_undo])
        act(self.chance.choice(list(self.held)), self.chance.choice(NAMES))
        self.counts[act.__name__] += 1

    def write(self, place, path):
        text = self.text(1000)
        self.change(self.send("write_file", workspace=place, path=path, text=text.decode()), place, {path: text})

    def edit(self, place, path):
        """A second run would add a second line."""
        job = self.send("edit_file", workspace=place, path=path, old="END", new="more\nEND")
        self.change(job, place, {path: self.held[place][path].replace(b"END", b"more\nEND")})

    def push(self, place, path, content=None):
        self.pushing = place, path, (content := content or self.text(6000))
        size, have = len(content) // 3 + 1, 0
        while have is not None:
            job = self.send("put_files", workspace=place, entries=[_entry(path, content, have, size)])
            self.doing = job, place, self.held[place] | {path: content}
            have = self.answer(job)["received"].get(path)
            if have is None:
                self.conclude()
        self.pushing = None

    def send_files(self, place, path):
        files = [{"name": path, "content_b64": base64.b64encode(text := self.text(100)).decode()}]
        self.change(self.traffic.job(workspace=place, files=files), place, {path: text})

    def put_and_undo(self, place, _path):
        before, files = self.held[place], {path: self.text(100) for path in [*NAMES[:-1], "new/f.txt"]}
        job = self.put(place, files)
        self.doing = self.send("undo", workspace=place, target_job_id=job), place, before
        self.conclude()

    def put(self, place, files):
        job = self.send("put_files", workspace=place, entries=[_entry(*file) for file in files.items()])
        self.change(job, place, files)
        return job

    def change(self, job, place, files):
        self.doing = job, place, self.held[place] | files
        self.conclude()

    def conclude(self):
        job, place, new = self.doing
        answer, old = self.answer(job), self.held[place]
        if "interrupted" in answer and place == "own":  # a workspace is put in order when it is next used
            self.answer(self.traffic.job(workspace=place))
        found = files_in(self.folder(place))
        if "interrupted" not in answer:
            assert answer["exit_code"] == 0 and not answer.get("refused"), answer
            assert found == (old if answer.get("received") else new)
        elif answer["kind"] == "undo":
            assert found in (old, new)
        else:
            check_old_or_new(found, old, new)
        self.held[place], self.doing = found, None

    def after_kill(self):
        for place, old in self.held.items():
            new = self.doing[2] if self.doing and self.doing[1] == place else old
            check_old_or_new(files_in(self.folder(place), with_temporary=False), old, new)

    def recover(self):
        super().recover()
        if self.doing:
            self.conclude()
        if self.pushing:  # it starts again from its first piece, and the box says how much it has
            self.push(*self.pushing)
        for place, held in self.held.items():  # so that every write has something to lose
            if files := {path: self.text(10) for path in NAMES if path not in held}:
                self.put(place, files)


_PROPOSE = """
for name in a.txt b.txt src/c.txt; do seq {number} 9000 > $name; done
rm -rf made-*; mkdir -p made-{number}/deep; echo {number} > made-{number}/deep/d.txt; ln -sf made-{number} src/link
if [ -d swapped ]; then rm -r swapped; echo > swapped; else rm -f swapped; mkdir swapped; echo > swapped/e.txt; fi
"""


class Applies(Scenario):
    """A job changes a folder under review, and the owner applies that. The owner also edits, even after a kill."""

    FIRST_STEPS = ((f"{_WRITER}:TreeWriter._give_to_owner", "after", 3), (f"{_WRITER}:TreeWriter._remove", "after", 2))
    STEPS = (
        both_sides("os:rename", f"{_WRITER}:TreeWriter._put", f"{_WRITER}:TreeWriter._stage", calls=8)
        + both_sides(f"{_WRITER}:TreeWriter._give_to_owner", f"{_WRITER}:TreeWriter._set_folder_mode")
        + both_sides(f"{_WRITER}:Journal.write", "workspaces.changes.tracker:Tracker.apply", calls=1)
        + both_sides(*(f"workspaces.changes.layer:ReviewLayer.{name}" for name in ("discard", "done")), calls=1)
    )

    def __init__(self, *args):
        super().__init__(*args)
        self.real = self.root / "reviewed"
        plant(self.real, dict.fromkeys([*NAMES[:3], "notes.txt"], "the owner's\n"))
        self.old, self.new, self.edited_since = files_in(self.real), None, {}

    def work(self):
        self.old |= self.edit_as_owner("notes.txt")
        job = self.traffic.job(_PROPOSE.format(number=len(self.traffic.sent)), workspace="reviewed")
        assert self.answer(job)["exit_code"] == 0 and files_in(self.real) == self.old
        self.new, self.owner_was_told = files_in(self.copy), False
        assert self.new["notes.txt"] == self.old["notes.txt"] and self.new != self.old
        self.owner("workspace", "apply", "reviewed", "--yes")
        assert files_in(self.real) == self.new
        self.old, self.new = self.new, None
        self.counts["applies"] += 1

    @property
    def copy(self):
        return next(self.runner.state.glob("workspaces/offered/reviewed-*/copy"))

    def edit_as_owner(self, path):
        plant(self.real, edit := {path: f"the owner's {self.chance.random()}\n".encode()})
        return edit

    def after_kill(self):
        found = files_in(self.real, with_temporary=False)
        check_old_or_new(found, self.old | self.edited_since, (self.new or self.old) | self.edited_since)
        if self.new and self.owner_was_told:
            assert found == self.new | self.edited_since
        if self.new and found not in (self.old, self.new) and not self.edited_since:
            self.counts["applies cut in half"] += 1
            if self.chance.random() < 0.5:
                self.edited_since = self.edit_as_owner(self.chance.choice(NAMES[:3]))

    def recover(self):
        """The start finishes an apply that had begun. One that had not still waits."""
        super().recover()
        if self.new:
            if files_in(self.real) == self.old:
                self.owner("workspace", "apply", "reviewed", "--yes")
            assert files_in(self.real) == self.new | self.edited_since
            waiting = json.loads(self.owner("workspace", "diff", "reviewed", "--json"))["report"]["files"]
            assert {file["path"] for file in waiting} <= self.edited_since.keys()
            self.old, self.new, self.edited_since = files_in(self.real), None, {}
        self.owner("workspace", "discard", "reviewed", "--yes")  # such as the work of a job that was cut short
        assert files_in(self.real) == files_in(self.copy) == self.old
