"""After a failed upgrade that migrated the ledger, put back the copy that was made before it.

The older image's Python runs this, so it uses the standard library alone. No job runs twice: the file `newest-job`
stays as it is, and from it the runner learns that the ledger has lost jobs, and refuses all that it may have forgotten.
"""

import sqlite3
import sys
from contextlib import closing

# What was decided since the copy, and must not be undone. If a statement fails, the ledger is left as it is.
CARRY_OVER = """
INSERT OR IGNORE INTO revoked_keys (key, name, revoked_at) SELECT key, name, revoked_at FROM newer.revoked_keys;
INSERT OR IGNORE INTO marks (name, value) SELECT name, value FROM newer.marks WHERE name = 'paused_at';
INSERT OR IGNORE INTO cancellations SELECT job_id, key, forget_at FROM newer.cancellations;

-- `newest-job` counts only starts. A job that was refused or cancelled must not run either if its message comes again.
-- One that is dated past MAX_CLOCK_LEAD_SEC is left out, or it would shut out every job until that date.
REPLACE INTO marks SELECT 'ledger.horizon', max(moment) FROM (
    SELECT CAST(issued_at AS INTEGER) + 1 AS moment FROM newer.jobs
    WHERE seq NOT IN (SELECT seq FROM main.jobs) AND issued_at <= received_at + 300
    UNION ALL SELECT CAST(value AS INTEGER) + 1 FROM main.marks WHERE name = 'ledger.horizon'
    UNION ALL SELECT 0
);

-- A job that has stopped waiting may have been cancelled or denied. It is answered as interrupted.
UPDATE jobs SET state = 'started' WHERE state IN ('received', 'held')
AND seq NOT IN (SELECT seq FROM newer.jobs WHERE state IN ('received', 'held'));

-- A job's folders are named after its number, so no number may be given out again.
DELETE FROM sqlite_sequence WHERE name = 'jobs';
INSERT INTO sqlite_sequence SELECT name, seq FROM newer.sqlite_sequence WHERE name = 'jobs';
"""
DROP_REVOKED_GRANTS = "DELETE FROM host_grants WHERE id NOT IN (SELECT id FROM newer.host_grants);"


def restore(ledger_file: str, copy_file: str, abandoned_file: str) -> None:
    with closing(sqlite3.connect(ledger_file)) as ledger, closing(sqlite3.connect(copy_file)) as copy:
        if ledger.execute("PRAGMA user_version").fetchone() <= copy.execute("PRAGMA user_version").fetchone():
            return
        with closing(sqlite3.connect(abandoned_file)) as abandoned:
            ledger.backup(abandoned)
        copy.execute("ATTACH ? AS newer", [abandoned_file])
        has_grants = copy.execute("SELECT 1 FROM main.sqlite_schema WHERE name = 'host_grants'").fetchall()
        copy.executescript(CARRY_OVER + (DROP_REVOKED_GRANTS if has_grants else ""))
        copy.backup(ledger)  # one transaction, so a power cut leaves one ledger or the other
    print("The failed version had migrated the ledger, so the ledger is as it was before the upgrade.")


if __name__ == "__main__":
    restore(*sys.argv[1:])
