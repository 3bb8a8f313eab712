"""Usage: write_manifest.py FOLDER VERSION. Writes the release.json that `pigeon_deploy.releases` reads.

It runs in the job that signs, and so uses only the standard library.
"""

import hashlib
import json
import sys
import tarfile
from pathlib import Path


def describe(archive: Path, reference: Path) -> dict[str, object]:
    with tarfile.open(archive) as tar:
        (image,) = json.load(tar.extractfile("manifest.json"))
        image_id = hashlib.file_digest(tar.extractfile(image["Config"]), "sha256").hexdigest()
    with archive.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {
        "id": image_id,
        "reference": reference.read_text().strip(),
        "archive": archive.name,
        "archive_sha256": digest,
        "archive_bytes": archive.stat().st_size,
    }


folder, version = Path(sys.argv[1]), sys.argv[2]
images = {
    reference.stem.removeprefix("image-"): describe(reference.with_suffix(".tar.gz"), reference)
    for reference in sorted(folder.glob("image-*.ref"))
}
(folder / "release.json").write_text(json.dumps({"format": 1, "version": version, "images": images}, indent=2))
