import time

from homing_pigeon.execution.package_files import PackageFiles


def test_copies_follow_what_packages_change(tmp_path):
    host, copy = tmp_path / "host", tmp_path / "etc"
    (links := host / "alternatives").mkdir(parents=True)
    copy.mkdir()
    for name, target in {"awk": "/usr/bin/mawk", "vi": "/usr/bin/vim"}.items():
        (links / name).symlink_to(target)
    files = PackageFiles(host, copy)
    files.refresh()
    assert str((copy / "alternatives/awk").readlink()) == "/usr/bin/mawk"
    assert not (copy / "ld.so.cache").exists()

    time.sleep(0.02)  # the disk's clock is coarse
    for name in ("awk", "vi"):
        (links / name).unlink()
    (links / "awk").symlink_to("/usr/bin/gawk")
    (host / "ld.so.cache").write_bytes(b"libraries")
    files.refresh()
    assert {path.name: str(path.readlink()) for path in (copy / "alternatives").iterdir()} == {"awk": "/usr/bin/gawk"}
    assert (copy / "ld.so.cache").read_bytes() == b"libraries"
