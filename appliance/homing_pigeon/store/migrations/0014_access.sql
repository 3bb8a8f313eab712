-- Hosts that the owner has allowed one key holder to reach, by approving its request.
CREATE TABLE host_grants (
    id TEXT PRIMARY KEY,
    principal TEXT NOT NULL,
    host TEXT NOT NULL,
    job_id TEXT NOT NULL,  -- of the request
    reason TEXT NOT NULL,  -- in the sender's words
    granted_at REAL NOT NULL,
    expires_at REAL,  -- NULL: for good
    UNIQUE (principal, host)
);

-- When each holder's latest requests were put to the owner. It serves the hourly cap.
CREATE TABLE access_requests (
    principal TEXT NOT NULL,
    asked_at REAL NOT NULL
);

-- The secrets that a job was given placeholders for. No value is ever stored.
CREATE TABLE secret_uses (
    seq INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    name TEXT NOT NULL,
    used_at REAL,  -- when the proxy first put it into a request
    PRIMARY KEY (seq, name)
) WITHOUT ROWID;
