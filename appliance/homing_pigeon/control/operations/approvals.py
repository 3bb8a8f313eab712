"""List, read and decide the jobs that wait for the owner's approval."""

from dataclasses import dataclass

from homing_pigeon.control.ids import whole_id
from homing_pigeon.control.registry import Control, operation_without_settings
from homing_pigeon.store.approvals import ApprovalRecords, Decision, PendingApproval


@dataclass(frozen=True)
class ApprovalCard:
    """All that a held job would run, unredacted. `request.token` approves this version of it and no other."""

    request: PendingApproval
    text: str


@operation_without_settings
def waiting(control: Control) -> list[PendingApproval]:
    """Oldest first."""
    return ApprovalRecords(control.db).pending()


@operation_without_settings
def card(control: Control, job_id: str) -> ApprovalCard:
    from homing_pigeon.jobs.approval import Approvals

    approvals = Approvals(control.context)
    request = approvals.for_job(whole_id(control.db, job_id))
    return ApprovalCard(request, approvals.card(request).whole)


@operation_without_settings
def decide(control: Control, token: str, decision: Decision, for_good: bool = False) -> PendingApproval:
    """Approve or deny the request that a card showed. A token works once, and not after the job has changed.

    Approving a request for hosts grants them for an hour, or `for_good`.
    """
    from homing_pigeon.jobs.approval import Approvals

    request = Approvals(control.context).decide(token, decision, control.by, for_good=for_good)
    control.apply()
    return request
