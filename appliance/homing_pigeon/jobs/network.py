"""Give a job its proxy, with the hosts that it was granted and the secrets that it may use."""

from functools import partial
from typing import TYPE_CHECKING

from homing_pigeon.config.job_secrets import JobSecret
from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.service import ExtraMembers
from homing_pigeon.execution.environment import JobEnvironment
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.store.host_grants import HostGrants
from homing_pigeon.store.jobs import JobRecord, Ledger
from homing_pigeon.store.secret_uses import SecretUses

if TYPE_CHECKING:
    from homing_pigeon.execution.network.proxy import JobProxy


def with_proxy(
    context: AppContext, record: JobRecord, spec: JobSpec, environment: JobEnvironment
) -> "tuple[JobEnvironment, JobProxy | None]":
    """The job's proxy if it needs one, and its environment, which trusts that proxy if the job has secrets."""
    if environment.network != "allow-list":
        return environment, None
    from homing_pigeon.execution.network.proxy import JobProxy

    interceptor = None
    if spec.secrets:
        from homing_pigeon.execution.network.injection import SecretInjector
        from homing_pigeon.execution.network.interception import Interceptor
        from homing_pigeon.execution.network.trust import trusting

        uses = SecretUses(context.db, record.seq)
        uses.note_allowed(spec.secrets)
        interceptor = Interceptor(SecretInjector(spec.secrets, partial(_secrets_now, context, record), uses.note_used))
        folder = Ledger(context.db).folder(record) / "trust"
        environment = trusting(environment, interceptor.authority.certificate_pem, folder)
    own_ports = (spec.settings.metrics.port, spec.settings.local_signal_port)
    return environment, JobProxy(record.job_id, partial(_hosts_now, context, spec), own_ports, interceptor)


def secret_members(context: AppContext, record: JobRecord, spec: JobSpec) -> list[ExtraMembers]:
    """The result's members that name the job's secrets. A job chooses which it uses, so they count as its text."""
    if not spec.secrets:
        return []
    return [lambda view: SecretUses(context.db, record.seq).names() if view.shows_text else {}]


def _hosts_now(context: AppContext, spec: JobSpec) -> list[str]:
    """The job's hosts, without those whose grant has ended since it started."""
    kept = {*spec.listed_hosts, *HostGrants(context.db).hosts_of(spec.principal.id)}
    return [host for host in spec.hosts if host in kept]


def _secrets_now(context: AppContext, record: JobRecord) -> dict[str, JobSecret]:
    principal = context.principals.find(record.key)
    return context.settings.secrets_of(principal.key) if principal else {}
