"""Which ordinary jobs the watch stops under its default settings: python -m tests.bench.watch FOLDER...

Each FOLDER, such as an installed package or a source tree, is copied by one job. A few more jobs do parallel work.
RELEASED names a folder with 1.0.0's package, which then runs the box.
"""

import os
import sys
import tempfile
from pathlib import Path

from tests.support.runners import Runner

PARALLEL = [
    "seq 40 | xargs -P40 -I. sh -c 'sleep 3; true'",
    "seq 100 | xargs -P100 -I. sleep 3",
    r"printf '%%:\n\t@sleep 3 | cat; true\n' > rules; make -s -f rules -j32 $(seq 32)",
    "for i in $(seq 30); do sh -c 'sleep 3 | cat' & done; wait",
    "python3 -c 'import multiprocessing, time; multiprocessing.Pool(32).map(time.sleep, [3] * 32)'",
]

if __name__ == "__main__":
    jobs = [*PARALLEL, *(f"cp -r {Path(folder).resolve()} copy" for folder in sys.argv[1:])]
    env = {"PYTHONPATH": os.environ["RELEASED"]} if "RELEASED" in os.environ else {}
    with tempfile.TemporaryDirectory() as folder:
        runner, stopped = Runner(Path(folder), env=env).start(), 0
        try:
            for script in jobs:
                result = runner.run(script)
                stopped += "remediation" in result
                if result["exit_code"] or "remediation" in result:
                    print(script, result.get("remediation", {}).get("divergence", result["stderr"])[:200])
        finally:
            runner.stop()
    print(f"stopped {stopped} of {len(jobs)}")
