"""List and revoke the hosts that the owner has granted by approving a key's request."""

from dataclasses import dataclass

from homing_pigeon.control.registry import Control, operation_without_settings
from homing_pigeon.errors import UsageError
from homing_pigeon.store.host_grants import HostGrants
from homing_pigeon.store.principals import active_names


@dataclass(frozen=True)
class GrantEntry:
    id: str
    key_name: str
    host: str
    term: str  # `expires_at` in words
    granted_at: float
    expires_at: float | None  # None: for good
    job_id: str  # of the request
    reason: str  # in the sender's words


@operation_without_settings
def list_grants(control: Control) -> list[GrantEntry]:
    """The grants in force, oldest first."""
    from homing_pigeon.jobs.access import grant_term

    names = active_names(control.db)
    return [
        GrantEntry(g.id, names[g.principal], g.host, grant_term(g), g.granted_at, g.expires_at, g.job_id, g.reason)
        for g in HostGrants(control.db).in_force()
        if g.principal in names
    ]


@operation_without_settings
def revoke(control: Control, ident: str) -> list[GrantEntry]:
    """End one grant, given any start of its id that no other has, or all that one request made, given its job's id."""
    ident = ident.strip()
    with control.db.transaction():
        grants = list_grants(control)
        chosen = [grant for grant in grants if ident and grant.id.startswith(ident.lower())]
        if len(chosen) > 1:
            raise UsageError(f"More than one grant starts with {ident}. See `pigeon grant list`.")
        # A sender chooses its job's id, so that counts only where it is no grant's.
        if not (chosen := chosen or [grant for grant in grants if grant.job_id == ident]):
            raise UsageError(f"There is no grant {ident}. See `pigeon grant list`.")
        for grant in chosen:
            HostGrants(control.db).remove(grant.id)
            control.audit("grant_revoked", grant.id, f"{grant.host} for the key {grant.key_name}")
    return chosen
