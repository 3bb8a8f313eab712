"""`list_tree`: describe a whole workspace, page by page, for a push or a pull."""

from homing_pigeon.file_tools.giving import list_tree
from homing_pigeon.jobs.file_job import FileJobKind
from homing_pigeon.protocol.file_jobs import ListTree

KIND = FileJobKind(ListTree, list_tree)
