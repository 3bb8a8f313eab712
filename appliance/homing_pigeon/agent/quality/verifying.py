"""Run a repair's tests as jobs, each on a fresh copy of the code, in the sandbox and with no network."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from homing_pigeon.agent.scratch import box_rights, require_ran, scratch_workspace
from homing_pigeon.errors import Unavailable
from homing_pigeon.sender.client import Client
from homing_pigeon.sender.tools.shortening import cut_text

_HAS_NETWORK, _ALTERED = 121, 122

# The box is asked first, but the owner could grant a host before the job starts, so the job checks again before any of
# the model's code runs. A file's ctime cannot be set back, so a test that is altered and then restored is noticed too.
_SCRIPT = f"""\
if [ -n "$http_proxy" ] || [ ! -r /proc/net/route ] || [ "$(wc -l < /proc/net/route)" -gt 1 ]; then
    exit {_HAS_NETWORK}
fi
names=$(find . -type f)
state() {{ printf %s "$names" | tr '\\n' '\\0' | xargs -0 stat -c '%n %i %z'; }}
before=$(state) || exit 126
sh -c "$1" 2>&1
code=$?
[ "$(state)" = "$before" ] || exit {_ALTERED}
exit $code
"""


@dataclass(frozen=True)
class VerifyingRun:
    job_id: str
    outcome: str  # `passed`, `failed`, or in words why it was neither
    exit_code: int
    output: str


@dataclass(frozen=True)
class OfflineJobs:
    client: Client
    workspace: str
    timeout_sec: float

    def require_isolation(self) -> None:
        """Raises Unavailable unless this key's jobs have a sandbox and no network."""
        rights = box_rights(self.client)
        if not rights["sandboxed"]:
            raise Unavailable("The box has no sandbox, and a repair's tests run only in one. See `pigeon doctor`.")
        if rights["network"] != "none" or rights["secrets"] or rights["may_ask"]:  # the last two bring a proxy
            raise Unavailable(
                "This key's jobs have a network, secrets or leave to ask for hosts, and a repair's tests may have none."
                " Make a key without them, with `pigeon key add repairs --sender-config FILE`, and set"
                " quality.repair.config to FILE. The box must not give a network to all keys."
            )

    def run(self, command: str, files: Mapping[str, bytes], executable: Collection[str]) -> VerifyingRun:
        self.require_isolation()
        self.client.delete_workspace(self.workspace)  # a crash may have left it
        with scratch_workspace(self.client, self.workspace, files, executable):
            result = self.client.run(
                _SCRIPT, interpreter=["sh"], args=[command], workspace=self.workspace, timeout_sec=self.timeout_sec
            )
        code = require_ran(result).exit_code
        if code == _HAS_NETWORK:
            raise Unavailable(f"Job {result.job_id} found that it had a network, so it ran no test.")
        if result.ok:
            outcome = "passed"
        elif code == _ALTERED:
            outcome = "altered a file of the copy"
        elif 0 < code < 126 and "remediation" not in result.members:
            outcome = "failed"
        else:
            outcome = "timed out" if result.members.get("timed_out") else f"could not run or was ended (code {code})"
        return VerifyingRun(result.job_id, outcome, code, cut_text(result.stdout + result.stderr, 4000))
