"""Assistants: each key with what it may do and its last use. Revoke a key, or a host granted to it."""

from homing_pigeon.console.routing import ActionDone, PageContent, Visit, action, page
from homing_pigeon.control.operations import grants, keys, overview


def show(visit: Visit) -> PageContent:
    # The order does not follow the last use, or a card could move away from under a click.
    holders = visit.box.call(overview.key_holders)
    holders.sort(key=lambda holder: (holder.key.state == "revoked", not holder.jobs, holder.key.name))
    return PageContent("assistants.html", {"holders": holders, "grants": visit.box.call(grants.list_grants)})


def revoke(visit: Visit) -> ActionDone:
    revoked = visit.box.call(keys.revoke, visit.text("name"))
    notice = f"Revoked {revoked.name}."
    if revoked.name in revoked.login_holders:
        notice += " It still knows the mailbox's password, so change that too."
    return ActionDone(notice, "/assistants")


def revoke_grant(visit: Visit) -> ActionDone:
    ended = visit.box.call(grants.revoke, visit.text("id"))
    return ActionDone(f"Revoked {', '.join(grant.host for grant in ended)}.", "/assistants")


ROUTES = [
    page("/assistants", show),
    action("/assistants/revoke", revoke),
    action("/assistants/revoke-grant", revoke_grant),
]
