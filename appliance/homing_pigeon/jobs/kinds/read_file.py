"""`read_file`: give lines of a text file, or a picture."""

from homing_pigeon.file_tools.reading import read_file
from homing_pigeon.jobs.file_job import FileJobKind
from homing_pigeon.protocol.file_jobs import ReadFile

KIND = FileJobKind(ReadFile, read_file)
