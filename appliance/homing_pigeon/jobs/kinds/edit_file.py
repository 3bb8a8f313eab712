"""`edit_file`: replace exact text in a file."""

from homing_pigeon.file_tools.writing import edit_file
from homing_pigeon.jobs.file_job import FileJobKind
from homing_pigeon.protocol.file_jobs import EditFile

KIND = FileJobKind(EditFile, edit_file, changes_workspace=True)
