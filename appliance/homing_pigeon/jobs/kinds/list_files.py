"""`list_files`: give names and sizes."""

from homing_pigeon.file_tools.listing import list_files
from homing_pigeon.jobs.file_job import FileJobKind
from homing_pigeon.protocol.file_jobs import ListFiles

KIND = FileJobKind(ListFiles, list_files)
