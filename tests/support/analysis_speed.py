"""CPU time of the judge and the opinion together: `python -m tests.support.analysis_speed`."""

import statistics
import time
from dataclasses import replace

from homing_pigeon.oracle.judge import judge
from homing_pigeon.oracle.opinion import form_opinion
from tests.support import corpus
from tests.support.scenes import program, sandbox_scene


def milliseconds(job, scene, runs=15):
    samples = []
    for run in range(runs):
        fresh = replace(job, script=job.script + b"\n#%d" % run), replace(scene)  # so that no cache is warm
        start = time.process_time()
        judge(*fresh)
        form_opinion(fresh[:1], fresh[1])
        samples.append((time.process_time() - start) * 1000)
    return statistics.median(samples)


if __name__ == "__main__":
    print(f"date: {milliseconds(program('date'), sandbox_scene(), 200):.2f} ms")
    print(
        f"900 kB of comments: {milliseconds(program('date' + ('#' * 99).join(chr(10) * 9001)), sandbox_scene()):.1f} ms"
    )
    for path in sorted(corpus.FOLDER.iterdir()):
        times = sorted(milliseconds(job, scene) for _, job, scene in corpus.cases(path))
        print(f"{path.name}: median {statistics.median(times):.2f} ms, slowest {times[-1]:.1f} ms")
