"""The limits of change tracking. docs/changes.md states them for users."""

MIB = 1024 * 1024

MAX_ENTRIES = 500_000  # files and folders in one tree
MAX_DEPTH = 100  # of folders
MAX_COPY_BYTES = 8 * MIB  # of one file
MAX_TREE_COPY_BYTES = 512 * MIB  # copies of the files as they are now
MAX_HISTORY_BYTES = 512 * MIB  # copies of earlier versions

# Tools make these again by themselves, so a review leaves them out.
CACHE_FOLDERS = frozenset(("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"))
PACKAGE_FOLDERS = frozenset(("node_modules", "site-packages", ".venv", ".tox", ".nox", ".gradle", ".cache"))
REPOSITORY_FOLDERS = frozenset((".git", ".hg", ".svn", ".jj"))
IGNORED_FOLDERS = CACHE_FOLDERS | PACKAGE_FOLDERS | REPOSITORY_FOLDERS


def ignored_folder(path: str, names: frozenset[str] = IGNORED_FOLDERS) -> str | None:
    """Return the outermost folder with one of these names that is `path` or holds it."""
    if names.isdisjoint(path.lower().split("/")):
        return None
    parts = path.split("/")
    depth = next(depth for depth, part in enumerate(parts) if part.lower() in names)
    return "/".join(parts[: depth + 1])
