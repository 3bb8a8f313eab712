-- One row for each trip of a wire. It outlives its job's row, since what was quarantined is never deleted.
CREATE TABLE quarantine (
    seq INTEGER PRIMARY KEY,  -- the job's
    job_id TEXT NOT NULL,
    at REAL NOT NULL,
    tripwire TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('recorded', 'kept', 'archived', 'released')),
    bytes INTEGER NOT NULL,
    story TEXT NOT NULL  -- JSON
);
