"""What the box allows, in plain words."""

from dataclasses import replace

from homing_pigeon.config.posture_types import Posture, SourcedStatement
from homing_pigeon.control.operations.grants import list_grants
from homing_pigeon.control.operations.services import list_services
from homing_pigeon.control.registry import Control, operation
from homing_pigeon.store.revocations import is_revoked


@operation
def posture(control: Control) -> Posture:
    """What the settings in force allow, in plain words."""
    from homing_pigeon.config.posture import REACH
    from homing_pigeon.config.posture_report import explain
    from homing_pigeon.control.limits import job_limits, limit_statements
    from homing_pigeon.transports.email.holders import login_holders

    settings, config = control.settings, control.context.config
    revoked = [key for key in settings.keyring if is_revoked(control.db, key)]
    limits = limit_statements(settings.security.confinement, job_limits(control)) if settings.sandboxed else []
    told = explain(settings, config.loaded, config.status(), revoked, login_holders(settings, control.db), limits)
    services = [
        SourcedStatement(
            REACH,
            f"The service {each.name} of {each.key_name} is running in {each.workspace}, with the ports {each.ports}.",
            {f"job {each.job_id}": each.key_name},
        )
        for each in list_services(control)
    ]
    granted = [
        SourcedStatement(
            REACH, f"Jobs of {grant.key_name} may also reach {grant.host}, {grant.term}.", {f"grant {grant.id}": "you"}
        )
        for grant in list_grants(control)
    ]
    end = 1 + max(index for index, statement in enumerate(told.statements) if statement.topic == REACH)
    return replace(told, statements=[*told.statements[:end], *granted, *services, *told.statements[end:]])
