-- Who holds a key. The `key` columns of the other tables, and workspaces' folders, hold this id.
CREATE TABLE principals (
    id TEXT PRIMARY KEY,  -- the fingerprint of the holder's first secret, so that what 1.0.0 stored stays theirs
    name TEXT,  -- NULL while the config has no key for this holder
    fingerprint TEXT NOT NULL,  -- of the current secret
    secret_digest TEXT  -- the whole hash that the fingerprint abbreviates; NULL until the secret has been seen
) WITHOUT ROWID;
INSERT OR IGNORE INTO principals
SELECT key, key_name, key, NULL FROM jobs WHERE seq IN (SELECT max(seq) FROM jobs GROUP BY key_name);

-- A reply is now rendered and sealed when it is sent. NULL marks a body that 1.0.0 sealed when it queued it.
ALTER TABLE outbox ADD view_stamp TEXT;

-- The digest of a held job without its downloaded script. Approving the job allows that download.
ALTER TABLE approvals ADD download_digest TEXT;

-- Queries that were acknowledged to their transport and are not yet answered.
CREATE TABLE pending_queries (
    identity TEXT PRIMARY KEY,
    query_id TEXT NOT NULL,
    origin TEXT NOT NULL,
    text BLOB NOT NULL
);

-- Refusals have a cap of their own, so that no sender can push the owner's acts out of the list.
ALTER TABLE audit ADD is_refusal INTEGER NOT NULL DEFAULT 0;
UPDATE audit SET is_refusal = 1 WHERE event NOT IN ('approved', 'denied', 'paused', 'resumed', 'revoked', 'released');
CREATE INDEX audit_by_kind ON audit (is_refusal, id);
