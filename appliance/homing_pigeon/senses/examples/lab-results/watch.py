"""Reports each result file once, and any metric in it that is outside its limits.

A result is {"experiment": "run-7", "metrics": {"loss": 0.4}, "job_id": "..."}. Every member is optional, and with no
"metrics" the numbers at the top are the metrics.
"""

import hashlib
import json
import re
from itertools import chain
from pathlib import Path
from typing import Any

from homing_pigeon.senses.kit import Sense, finished_files

MAX_RESULT_BYTES = 16 * 1024 * 1024
MAX_METRICS_REPORTED = 100

Limits = dict[str, dict[str, float]]


def read_limits(thresholds: Any) -> Limits:
    try:
        limits = {name: {side: float(at) for side, at in bounds.items()} for name, bounds in thresholds.items()}
        if all(bounds and bounds.keys() <= {"min", "max"} for bounds in limits.values()):
            return limits
    except (AttributeError, TypeError, ValueError):
        pass
    raise SystemExit('The tunable thresholds must look like {"loss": {"max": 0.5}, "accuracy": {"min": 0.9}}.')


def is_within(value: Any, bounds: dict[str, float]) -> bool:
    """NaN, the mark of a run that diverged, is within no limits; nor is what is not a number."""
    try:
        return bounds.get("min", float("-inf")) <= float(value) <= bounds.get("max", float("inf"))
    except (TypeError, ValueError, OverflowError):
        return False


def report(sense: Sense, path: Path, limits: Limits) -> None:
    if path.stat().st_size > MAX_RESULT_BYTES:
        raise ValueError("it is larger than 16 MiB")
    result = json.loads(path.read_bytes())
    metrics = result.get("metrics", result) if isinstance(result, dict) else None
    if not isinstance(metrics, dict):
        raise ValueError("it must be a JSON object, and so must its metrics")
    name = str(result.get("experiment") or path.stem)[:200]
    job_id = str(result.get("job_id") or "")
    hint = job_id if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", job_id) else None
    about: dict[str, Any] = {"experiment": name, "file": path.name}

    numbers = [(metric[:200], value) for metric, value in metrics.items() if isinstance(value, int | float)]
    detail = about | {"metrics": dict(numbers[:MAX_METRICS_REPORTED])}
    sense.alert("experiment_finished", "info", f"{name} finished", detail, job_id_hint=hint)

    by_name = {metric.strip().lower(): value for metric, value in metrics.items()}
    for metric, bounds in limits.items():
        value = by_name.get(metric.strip().lower())
        if metric.strip().lower() in by_name and not is_within(value, bounds):
            shown = value if isinstance(value, int | float) else str(value)[:100]
            allowed = ", ".join(f"{side} {at:g}" for side, at in bounds.items())
            title, detail = f"{name}: {metric} is {shown} ({allowed})", about | {"metric": metric, "value": shown}
            sense.alert("metric_threshold_crossed", "high", title, detail | bounds, job_id_hint=hint)


def main() -> None:
    sense = Sense.from_environment()
    limits = read_limits(sense.tunables["thresholds"])
    folder = Path(sense.tunables["results_dir"]).expanduser()
    if not folder.is_absolute():
        raise SystemExit("The tunable results_dir must be an absolute path, or start with ~.")
    folder.mkdir(parents=True, exist_ok=True)
    arrivals = finished_files(folder)
    print(f"watching {folder}")
    # What came while the runner was stopped is tried at once. Half a file does not parse, and comes again when whole.
    for path in chain(sorted(folder.iterdir()), arrivals):
        if path.suffix.lower() != ".json" or not path.is_file():
            continue
        try:
            # One small file for each result remembers, across restarts, which version of it was reported.
            marker = sense.data_dir / hashlib.sha256(bytes(path)).hexdigest()
            version = str(path.stat().st_mtime_ns)
            if not marker.exists() or marker.read_text() != version:
                report(sense, path, limits)
                marker.write_text(version)
        except (OSError, ValueError, RecursionError) as error:
            print(f"{path.name} is skipped: {error}")


if __name__ == "__main__":
    main()
