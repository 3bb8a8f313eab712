"""Changes: what waits in the folders under review, with apply and discard. Undo a job."""

from homing_pigeon.console.diffs import diff_page
from homing_pigeon.console.rendering import count
from homing_pigeon.console.routing import ActionDone, PageContent, Visit, action, page
from homing_pigeon.control.operations import changes


def list_folders(visit: Visit) -> PageContent:
    return PageContent("folders.html", {"reviews": visit.box.compare_folders(visit.snapshot)})


def show(visit: Visit) -> PageContent:
    review = visit.box.call(changes.diff, visit.text("folder"))
    return PageContent("folder.html", {"review": review, "diff": diff_page(review.report, visit)})


def apply(visit: Visit) -> ActionDone:
    folder = visit.text("folder")
    applied = visit.box.call(changes.apply, folder, visit.text("digest"))
    return ActionDone(f"Applied {count(applied, 'change')} to {folder}.", "/changes")


def discard(visit: Visit) -> ActionDone:
    folder, path = visit.text("folder"), visit.fields.get("file")
    visit.box.call(changes.discard, folder, [path] if path else None, visit.text("digest"))
    if path:
        return ActionDone(f"Discarded the change to {path}.", f"/changes/{folder}")
    return ActionDone(f"Discarded all that waited in {folder}.", "/changes")


def undo(visit: Visit) -> ActionDone:
    undone = visit.box.call(changes.undo, visit.text("job_id"))
    left = "".join(f" {path} stays as it is: {why}." for path, why in list(undone.left.items())[:5])
    job_id, *earlier_undos = undone.job_id.split("+")
    verb = "Redid" if len(earlier_undos) % 2 else "Undid"
    return ActionDone(f"{verb} {job_id} in {undone.workspace}.{left}", f"/jobs/{job_id}")


ROUTES = [
    page("/changes", list_folders),
    page("/changes/{folder}", show),
    action("/changes/{folder}/apply", apply),
    action("/changes/{folder}/discard", discard),
    action("/jobs/{job_id}/undo", undo),
]
