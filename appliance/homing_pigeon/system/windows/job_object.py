"""A Job Object: a set of processes that Windows keeps track of, and that none of them can leave."""

import sys
from typing import Any, cast

assert sys.platform == "win32"

import win32api
import win32con
import win32job

from homing_pigeon.system.windows.errors import as_os_error


class JobObject:
    """Holds a process and all that it starts from now on. Windows ends them all if the runner dies."""

    def __init__(self, pid: int) -> None:
        with as_os_error():
            self._job = cast(Any, win32job).CreateJobObject(None, "")  # its stub says that it returns nothing
            limits = win32job.QueryInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation)
            limits["BasicLimitInformation"]["LimitFlags"] = (
                win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | win32job.JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION
            )
            win32job.SetInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation, limits)
            process = win32api.OpenProcess(win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE, False, pid)
            win32job.AssignProcessToJobObject(self._job, process)

    def pids(self) -> list[int]:
        with as_os_error():
            return list(win32job.QueryInformationJobObject(self._job, win32job.JobObjectBasicProcessIdList))

    def kill(self, exit_code: int) -> None:
        with as_os_error():
            win32job.TerminateJobObject(self._job, exit_code)
