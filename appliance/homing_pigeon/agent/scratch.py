"""A workspace on the box that evals and repairs fill, use and delete, apart from all of the owner's."""

import logging
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from homing_pigeon.agent.box_tools import describe_unpaused_box
from homing_pigeon.errors import PigeonError, Unavailable
from homing_pigeon.sender.client import REPLY_WAIT_SEC, Client
from homing_pigeon.sender.result import REJECTED, Result

log = logging.getLogger(__name__)


def box_rights(client: Client) -> dict[str, Any]:
    """What the box says that this key may do now. Raises Unavailable unless the key is shown jobs' output."""
    info = describe_unpaused_box(client)
    if info["view"] not in ("full", "redacted"):
        raise Unavailable(f"The `{info['view']}` view hides what jobs print. Widen max_result_view for this key.")
    if info["approval"] == "always":
        log.warning("each job of this key waits for your approval, so keep an eye on `pigeon approve`")
    return info


def require_ran(result: Result) -> Result:
    """The result of a job that the box started and the owner did not stop. Raises Unavailable for any other."""
    if result.exit_code == REJECTED or result.members.get("cancelled") or result.members.get("interrupted"):
        raise Unavailable(f"The box did not run job {result.job_id} to its end: {result.stderr.strip()[:500]}")
    return result


@contextmanager
def scratch_workspace(
    client: Client, name: str, files: Mapping[str, bytes], executable: Collection[str] = ()
) -> Iterator[None]:
    """A new workspace that holds just these files, whose paths must have passed `file_name`."""
    try:
        with tempfile.TemporaryDirectory() as staging:
            for path, content in files.items():
                (target := Path(staging, path)).parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
                target.chmod(0o755 if path in executable else 0o644)
            report = client.push(staging, name)
        if not report.ok or not report.workspace_created:
            reason = "; ".join(f"{path}: {why}" for path, why in report.failed.items()) or "it is in use"
            raise Unavailable(f"The workspace {name} could not be made afresh: {reason[:500]}.")
        yield
    finally:
        try:
            client.wait(client.submit(kind="delete_workspace", workspace=name), REPLY_WAIT_SEC)
        except PigeonError as error:
            log.warning("the workspace %s may be left on the box: %s", name, error)
