"""`pigeon health`: the check that a container engine or a deploy runs."""

from homing_pigeon.cli.options import ConfigOption
from homing_pigeon.control.client import ControlClient
from homing_pigeon.control.operations import box
from homing_pigeon.errors import PigeonError
from homing_pigeon.text import one_line

_PAUSED = "PAUSED: it rejects every job until `pigeon resume`"


def health(config: ConfigOption = None) -> None:
    """Exit with 0 if the runner answers, its transports are alive and its ledger is writable, else with 1.

    A paused box says so, and is healthy: restarting it would mend nothing.
    """
    try:
        status = examine(config)
    except PigeonError as error:
        raise PigeonError(f"unhealthy: {error}") from None  # engines define only 0 and 1
    print(f"healthy: the ledger is writable, and these transports are alive: {', '.join(status.transports)}")
    if status.paused:
        print(f"The box is {_PAUSED}.")
    for reason in status.config.refused:
        print(one_line(f"An edit of the config is not in force. {reason}"))


def examine(config: ConfigOption) -> box.BoxStatus:
    """The status of a healthy box. Raises PigeonError with what is wrong."""
    client = ControlClient(config)
    status = client.call(box.status)
    faults = [f"the transport {name} {fault}" for name, fault in status.transports.items() if fault]
    if client.runner == "stopped":
        faults.append(f"no runner is using {status.state_folder}. Start one with `pigeon run`.")
    elif client.runner == "silent":
        faults.append(f"the runner in {status.state_folder} does not answer. Restart it.")
    if faults:
        raise PigeonError("; ".join(faults) + (f" The box is also {_PAUSED}." if status.paused else ""))
    client.call(box.check_ledger)
    return status
