"""The file tools on a folder, called as a library."""

from homing_pigeon.disclosure.redaction import Redactor
from homing_pigeon.file_tools import giving, listing, reading, searching, taking, writing
from homing_pigeon.file_tools.access import FileAccess
from homing_pigeon.protocol import file_jobs
from homing_pigeon.sender import Result
from homing_pigeon.sender.transfer import RemoteTree
from homing_pigeon.workspaces.files import WorkspaceFiles
from homing_pigeon.workspaces.partial import PartialFiles
from homing_pigeon.workspaces.workdir import Workdir

TOKEN = "ghp_" + "Qw7eR2tY9uIo" * 3
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
REDACTOR = Redactor()


def plant(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)


def request(model, **members):
    return model(job_id="j", kind="list_files", workspace="w", **members)


class Tools:
    def __init__(self, root, redacted):
        files = WorkspaceFiles(Workdir(root.parent, root, lasting=True, hidden=(root / "private",)))
        limits = (100_000, 20_000, 1_000_000)
        self.access = FileAccess(files, REDACTOR if redacted else None, *limits, lambda: None, None, lambda *_: None)
        self.partial = PartialFiles(root.parent / "partial")
        self.calls = []

    def read(self, path, **members):
        return reading.read_file(self.access, request(file_jobs.ReadFile, path=path, **members))

    def write(self, path, text):
        return writing.write_file(self.access, request(file_jobs.WriteFile, path=path, text=text))

    def edit(self, path, old, new, **members):
        return writing.edit_file(self.access, request(file_jobs.EditFile, path=path, old=old, new=new, **members))

    def list(self, **members):
        return listing.list_files(self.access, request(file_jobs.ListFiles, **members))

    def search(self, pattern, **members):
        return searching.search_files(self.access, request(file_jobs.SearchFiles, pattern=pattern, **members))

    def run(self, kind, workspace, **members):
        """Answers a transfer's jobs as a box does."""
        self.calls.append(kind)
        if kind == "list_tree":
            answer = giving.list_tree(self.access, request(file_jobs.ListTree, **members))
        elif kind == "get_files":
            answer = giving.get_files(self.access, request(file_jobs.GetFiles, **members))
        else:
            answer = taking.put_files(
                self.access, request(file_jobs.PutFiles, **members), self.partial, 10**6, REDACTOR
            )
        return Result({"exit_code": 0} | answer.members)

    def remote(self, run=None):
        return RemoteTree(run or self.run, "w", 30_000)
