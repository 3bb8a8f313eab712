"""Point out the changes that would run later, outside the sandbox, without the owner starting them on purpose."""

import re

from homing_pigeon.workspaces.changes import limits
from homing_pigeon.workspaces.changes.versions import Change, is_folder, same_content, shown_name

# Each pattern is matched against the end of the path in lower case, from the start of a name.
_BY_PATH = (
    (r"\.git/(.+/)?hooks(/.+)?|\.(husky|githooks)/.+|\.pre-commit-config\.yaml|\.?lefthook\.ya?ml", "a git hook"),
    (
        r"\.git|\.git/(.+/)?(config(\.worktree)?|commondir|gitdir|attributes|alternates)",
        "git settings, which can name programs to run",
    ),
    (
        r"\.git(config|attributes|modules)|\.hg/hgrc|\.git/(.+/)?git-rebase-todo",
        "settings that can make git or hg run programs",
    ),
    (r"\.envrc|\.env|\.?mise\.toml|\.tool-versions", "may be loaded when you enter the folder"),
    (
        r"\.(bash_profile|bashrc|profile|zshrc|zshenv|zprofile)|\.config/(fish|autostart|systemd)/.+|\.ssh/.+",
        "read at login",
    ),
    (r"\.(vscode|idea|devcontainer|zed)/.+|\.(exrc|vimrc|nvim\.lua|dir-locals\.el)", "your editor may run it"),
    (
        r"\.(claude|cursor|codex|gemini)/.+|\.mcp\.json|(agents|claude)\.md",
        "an assistant on your machine may act on it",
    ),
    (r"\.github/(workflows|actions)/.+|\.gitlab-ci\.yml|\.circleci/.+|jenkinsfile", "runs in CI"),
    (
        r"package\.json|\.npmrc|\.yarnrc(\.yml)?|setup\.py|pyproject\.toml|tox\.ini|noxfile\.py|conftest\.py|build\.rs"
        r"|\.cargo/config(\.toml)?|(gnu)?makefile|justfile|build\.gradle(\.kts)?|pom\.xml|gemfile|(docker|container)file",
        "runs when you build, test or install",
    ),
    (r"[^/]+\.pth|(site|user)customize\.py", "Python may run it at every start"),
)


def callout(change: Change) -> str | None:
    """Return why this change deserves a closer look, or None. The list is a help to the reader, and is not complete."""
    path, before, after = change
    if after is None:
        return None
    if after.kind == "link":
        return f"a link to {shown_name(after.content or '')}"
    if after.kind == "folder":
        return None
    for pattern, why in _BY_PATH:
        if re.search(f"(?s)/(?:{pattern})\\Z", f"/{path.lower()}"):
            return why
    if after.mode & 0o111:
        if not (before and before.kind == "file" and before.mode & 0o111):
            return "a new executable"
        if not same_content(before, after):
            return "a changed executable"
    return None


def bulk_folder(change: Change) -> str | None:
    """Return the folder whose changes a review counts without showing them: installed packages, or git's objects."""
    folder = limits.ignored_folder(change.path)
    if folder is None or (folder == change.path and not is_folder(change.after or change.before)):
        return None
    if folder.rpartition("/")[2].lower() in limits.REPOSITORY_FOLDERS:
        inner = change.path.removeprefix(folder)
        is_data = re.fullmatch(r"(?s)|/index|/(objects|logs|store)(/.*)?", inner) and not callout(change)
        return folder if is_data else None
    return folder
