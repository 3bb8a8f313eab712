"""`write_file`: make or replace a text file."""

from homing_pigeon.file_tools.writing import write_file
from homing_pigeon.jobs.file_job import FileJobKind
from homing_pigeon.protocol.file_jobs import WriteFile

KIND = FileJobKind(WriteFile, write_file, makes_workspace=True, changes_workspace=True)
