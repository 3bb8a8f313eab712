"""`search_files`: give the lines that match a pattern."""

from homing_pigeon.file_tools.searching import search_files
from homing_pigeon.jobs.file_job import FileJobKind
from homing_pigeon.protocol.file_jobs import SearchFiles

KIND = FileJobKind(SearchFiles, search_files)
