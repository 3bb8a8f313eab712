"""`get_files`: give pieces of files, for a pull."""

from homing_pigeon.file_tools.giving import get_files
from homing_pigeon.jobs.file_job import FileJobKind
from homing_pigeon.protocol.file_jobs import GetFiles

KIND = FileJobKind(GetFiles, get_files)
