"""Turn a script that the owner's mail proposes into a job that is always held for approval.

The mail is not signed, so it authorizes nothing. Mail has no way to approve a job: that takes a command on the box, the
console or a Telegram button.
"""

import hashlib
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from homing_pigeon.context import AppContext
from homing_pigeon.events import JobHeld
from homing_pigeon.jobs.service import JobRequest, Jobs
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.signing import compact, payload_digest
from homing_pigeon.store.jobs import Ledger, Origin
from homing_pigeon.transports.email.proposals import PROPOSAL_SUBJECT, ProposedScript

if TYPE_CHECKING:
    from homing_pigeon.transports.email.conversation import OwnerMail

# Queues an answer. It takes the address, the subject, the thread's headers and the text.
Tell = Callable[[str, str, Mapping[str, str], str], None]

_HELD = (
    "Nothing has run yet. The script is held as job {job_id} until the owner approves it, which cannot be done by mail."
    " On the box: pigeon approve {job_id} --show\nIts result will come to this thread."
)


class Proposals:
    def __init__(self, context: AppContext, jobs: Jobs, tell: Tell) -> None:
        self._context, self._jobs, self._tell = context, jobs, tell
        context.events.subscribe(JobHeld, self._say_that_it_is_held)

    def take(self, mail: "OwnerMail", proposal: ProposedScript) -> None:
        """Submit the script under the policy of the key in `chat.proposals`, or answer why not."""
        settings = self._context.settings
        key = settings.keyring.find(settings.chat.proposals) if settings.chat.proposals else None
        principal = self._context.principals.holding(key) if key else None
        if proposal.fault or principal is None:
            why = proposal.fault or "The key that chat.proposals names has been removed or revoked."
            self._tell(mail.sender, mail.subject, mail.thread, f"Nothing was proposed. {why}")
            return
        payload = _payload(mail, proposal)
        request = JobRequest(
            payload["job_id"], payload, compact(payload).encode(), payload_digest(payload), time.time()
        )
        route = {**mail.thread, PROPOSAL_SUBJECT: mail.subject}
        origin = Origin("email", principal.id, principal.key.name, False, route, mail.sender, proposed=True)
        with suppress(Rejection):  # the same mail was heard before, under another key
            self._jobs.submit(request, principal, origin)

    def _say_that_it_is_held(self, held: JobHeld) -> None:
        record = Ledger(self._context.db).find(held.job_id)
        if record and (origin := record.origin).proposed and origin.reply_to:
            self._tell(origin.reply_to, origin.route[PROPOSAL_SUBJECT], origin.route, _HELD.format(job_id=held.job_id))


def _payload(mail: "OwnerMail", proposal: ProposedScript) -> dict[str, Any]:
    """The job, which is the same each time that the same mail is heard, so that it is recorded once."""
    members = {
        "kind": "exec",
        "script": proposal.script,
        "interpreter": [proposal.interpreter] if proposal.interpreter else None,
        "workspace": proposal.workspace,
        "timeout_sec": proposal.timeout_sec,
        "reply_to": mail.sender,
    }
    members = {name: value for name, value in members.items() if value is not None}
    digest = hashlib.sha384(f"{mail.message_id}\n{compact(members)}".encode()).hexdigest()
    return {"v": 1, "type": "job", "job_id": f"mail-{digest[:12]}", **members}
