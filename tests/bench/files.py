"""Time a search of 2,000 files, and a push and a pull: python -m tests.bench.files [MEGABYTES [TRANSPORT]]"""

import filecmp
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from homing_pigeon.sender import Client
from tests.support.file_tools import plant
from tests.system.test_transport_contract import Deployment

# The command reports its own peak, since the one that `wait4` gives starts at this process's size.
MEASURED = """
import atexit, pathlib
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text()))
from homing_pigeon.cli.main import main
main()
"""


def timed(runner, *words):
    """Run a command, and describe its time and its peak memory."""
    began = time.monotonic()
    status = subprocess.check_output(
        [sys.executable, "-c", MEASURED, *words, "--config", runner.config_file], text=True
    )
    return f"{time.monotonic() - began:.1f} s in {peak_megabytes(status)} MB"


def peak_megabytes(status):
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def main(megabytes=200, transport="file"):
    with tempfile.TemporaryDirectory() as name, Deployment() as deployment:
        folder, dice = Path(name), random.Random(1)
        source = folder / "source"
        for n in range(2000):
            lines = (f"def f{dice.getrandbits(40)}(a, b):\n    return a + b * {n}\n" for _ in range(100))
            plant(source, {f"src/p{n % 40}/m{n}.py": "".join(lines)})
        with (source / "big.bin").open("wb") as big:
            for _ in range(int(megabytes) - 10):
                big.write(dice.randbytes(10**6))
        deployment.open(folder)
        runner = deployment.runner
        push = ("push", source, "--workspace", transport, "--transport", transport)
        first, again = timed(runner, *push), timed(runner, *push)
        back = timed(runner, "pull", transport, folder / transport, "--transport", transport)
        assert filecmp.cmp(source / "big.bin", folder / transport / "big.bin", shallow=False)
        peak = peak_megabytes(Path(f"/proc/{runner.process.pid}/status").read_text())
        print(f"{transport}: push {first}, again {again}, pull {back}; the runner's peak {peak} MB", flush=True)
        client = deployment.enter_context(Client.from_config(runner.config_file, transport="file"))
        for view in ("full", "redacted"):
            asked = {"glob": "*.py", "result_policy": {"view": view}}
            results = [client.search_files(transport, r"b \* 1999$", **asked) for _ in range(5)]
            assert len(results[0].members["matches"]) == 100
            print(f"search, {view}: {statistics.median(each.members['duration_sec'] for each in results)} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
