"""Random edits to a folder, and a way to compare folders."""

import os
import shutil
import stat
from contextlib import suppress

NAMES = ["a", "b", "c d", "é", os.fsdecode(b"\xff\n")]


def contents(root):
    """Each path below `root` with its type, mode and content."""
    found = {}
    for folder, folders, files in os.walk(root):
        for name in folders + files:
            path = root / folder / name
            mode = path.lstat().st_mode
            content = str(path.readlink()) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
            found[str(path.relative_to(root))] = (mode, content)
    return found


def scramble(random, root, times, names=NAMES):
    """Write, append, remove, rename, link and chmod at random, as a job or an owner might."""

    def pick():
        path = root.joinpath(*random.choices(names, k=random.randint(1, 3)))
        return path if os.path.realpath(path.parent) == str(path.parent) else root / names[0]

    def clear(path):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)

    for _ in range(times):
        path, act = pick(), random.choice(["write"] * 4 + ["folder", "append", "remove", "rename", "link", "mode"])
        with suppress(OSError):
            if act in ("write", "folder", "link"):
                path.parent.mkdir(parents=True, exist_ok=True)
                clear(path)
            if act == "write":
                path.write_text(f"{random.randrange(4)}\n")
            elif act == "folder":
                path.mkdir()
            elif act == "link":
                path.symlink_to(random.choice(["a", "../outside", "nowhere"]))
            elif act == "remove":
                clear(path)
            elif act == "rename":
                path.rename(pick())
            elif act == "mode" and not path.is_symlink():
                path.chmod(random.choice([0o700, 0o755, 0o750]))
            elif act == "append" and not path.is_symlink():
                with path.open("a") as file:
                    file.write("more\n")
