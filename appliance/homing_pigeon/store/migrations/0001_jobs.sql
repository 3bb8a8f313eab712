-- Times are seconds since the epoch. A released migration is never edited: add the next one.

CREATE TABLE jobs (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    job_id TEXT NOT NULL UNIQUE,
    key TEXT NOT NULL,  -- the fingerprint
    key_name TEXT NOT NULL,
    digest TEXT NOT NULL,
    kind TEXT NOT NULL,
    title TEXT NOT NULL,  -- the start of the script, for lists
    workspace TEXT,
    origin TEXT NOT NULL,  -- JSON: how to answer
    state TEXT NOT NULL CHECK (state IN ('received', 'held', 'started', 'finished')),
    outcome TEXT,
    exit_code INTEGER,
    reason TEXT,  -- why it was rejected or ended
    issued_at REAL NOT NULL,
    received_at REAL NOT NULL,
    started_at REAL,
    finished_at REAL,
    resent_at REAL,
    stored_bytes INTEGER NOT NULL DEFAULT 0,
    swept INTEGER NOT NULL DEFAULT 0  -- its texts and output are gone; only its id is remembered
);
CREATE INDEX jobs_open ON jobs (state, seq) WHERE state != 'finished';
CREATE INDEX jobs_by_age ON jobs (swept, finished_at);

-- Apart from `jobs`, so that a change of state never rewrites a large text.
CREATE TABLE requests (seq INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, text BLOB NOT NULL);
CREATE TABLE results (seq INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE, text TEXT NOT NULL);

CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    transport TEXT NOT NULL,
    verb TEXT NOT NULL,
    ident TEXT NOT NULL,
    origin TEXT NOT NULL,
    arrived_at REAL,  -- set for a job's first result
    queued_at REAL NOT NULL,
    due_at REAL,  -- NULL once given up
    attempts INTEGER NOT NULL DEFAULT 0,
    last_error TEXT,
    shortened INTEGER NOT NULL DEFAULT 0,
    body TEXT NOT NULL
);
CREATE INDEX outbox_due ON outbox (transport, due_at);

-- Signed messages that have had their one answer and are not in `jobs`.
CREATE TABLE answered (digest TEXT PRIMARY KEY, forget_at REAL NOT NULL) WITHOUT ROWID;

-- Cancellations that overtook their jobs.
CREATE TABLE cancellations (
    job_id TEXT NOT NULL,
    key TEXT NOT NULL,
    forget_at REAL NOT NULL,
    PRIMARY KEY (job_id, key)
) WITHOUT ROWID;

CREATE TABLE revoked_keys (key TEXT PRIMARY KEY, name TEXT NOT NULL, revoked_at REAL NOT NULL) WITHOUT ROWID;

-- Cursors, switches and other single values, as JSON.
CREATE TABLE marks (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at REAL NOT NULL,
    event TEXT NOT NULL,
    ident TEXT NOT NULL,
    detail TEXT NOT NULL
);
