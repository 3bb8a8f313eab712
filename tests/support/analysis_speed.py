"""CPU time of the judge and the opinion together: `python -m tests.support.analysis_speed`."""

import statistics
import time
from dataclasses import replace

from homing_pigeon.oracle.judge import judge
from homing_pigeon.oracle.opinion import form_opinion
from tests.support import corpus
from tests.support.environments import program, sandbox_environment


def milliseconds(job, environment, runs=15):
    samples = []
    for run in range(runs):
        fresh = replace(job, script=job.script + b"\n#%d" % run), replace(environment)  # so that no cache is warm
        start = time.process_time()
        judge(*fresh)
        form_opinion(fresh[:1], fresh[1])
        samples.append((time.process_time() - start) * 1000)
    return statistics.median(samples)


if __name__ == "__main__":
    print(f"date: {milliseconds(program('date'), sandbox_environment(), 200):.2f} ms")
    comments = program("date" + ("#" * 99).join("\n" * 9001))
    print(f"900 kB of comments: {milliseconds(comments, sandbox_environment()):.1f} ms")
    for path in sorted(corpus.FOLDER.iterdir()):
        times = sorted(milliseconds(job, environment) for _, job, environment in corpus.cases(path))
        print(f"{path.name}: median {statistics.median(times):.2f} ms, slowest {times[-1]:.1f} ms")
