"""The built-in sense: how full the machine's CPU, memory and disk are."""

import shutil
import sys
from collections import deque
from pathlib import Path

SENSOR = "resources"
SAMPLE_SEC = 15
CPU_SAMPLES = 4

# A busy CPU is what jobs are for, so it gets no brief.
SIGNALS = {
    "cpu": ("medium", "The machine's processors were nearly all busy for a minute"),
    "memory": ("high", "The machine has little memory available"),
    "disk": ("high", "The disk that holds the state folder is nearly full"),
}


class ResourceMeter:
    def __init__(self, base_dir: Path) -> None:
        self._base_dir = base_dir
        self._cpu_times: deque[tuple[float, float]] = deque(maxlen=CPU_SAMPLES + 1)

    def read(self) -> dict[str, float]:
        """The share in use, by signal. The CPU's covers the last `CPU_SAMPLES` pauses between readings."""
        disk = shutil.disk_usage(self._base_dir)
        memory, idle, total = _from_proc() if sys.platform == "linux" else _from_psutil()
        shares = {"memory": memory, "disk": disk.used / (disk.used + disk.free or 1)}
        self._cpu_times.append((idle, total))
        idle_before, total_before = self._cpu_times[0]
        if len(self._cpu_times) > CPU_SAMPLES and total > total_before:
            shares["cpu"] = 1 - (idle - idle_before) / (total - total_before)
        return shares


def _from_proc() -> tuple[float, float, float]:
    """Memory's share in use, then idle and total CPU time. psutil would add 2 MB to every idle runner."""
    memory = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    ticks = [int(count) for count in Path("/proc/stat").read_text().split(maxsplit=9)[1:9]]
    return 1 - int(memory["MemAvailable:"]) / int(memory["MemTotal:"]), ticks[3] + ticks[4], sum(ticks)


def _from_psutil() -> tuple[float, float, float]:
    import psutil

    times = psutil.cpu_times()
    return psutil.virtual_memory().percent / 100, times.idle, sum(times)
