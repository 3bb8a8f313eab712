-- What follow-up queries need to know about a job that ran.
CREATE TABLE disclosures (
    seq INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    view TEXT NOT NULL,
    digest TEXT NOT NULL,
    salt TEXT,  -- NULL when the digest is a plain one
    budget INTEGER NOT NULL,
    spent INTEGER NOT NULL,
    exit_code INTEGER NOT NULL,
    withheld INTEGER NOT NULL,  -- the output is in quarantine
    confinement TEXT NOT NULL,  -- confined, or the reason why that cannot be attested
    partly_watched INTEGER NOT NULL
);

-- The last hour's follow-up messages.
CREATE TABLE follow_ups (key TEXT NOT NULL, at REAL NOT NULL);
CREATE INDEX follow_ups_by_key ON follow_ups (key, at);

-- Predictions, frozen when their jobs start. Only the columns from `model_note` on are written later.
CREATE TABLE opinions (
    seq INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    frozen_at REAL NOT NULL,
    mode TEXT NOT NULL,
    verdict TEXT NOT NULL,
    note TEXT NOT NULL,
    repaired INTEGER NOT NULL,
    model_note TEXT,
    scored_at REAL,
    correct INTEGER  -- NULL for an abstention, and until it is scored
);

CREATE TABLE lessons (
    key TEXT NOT NULL,  -- a lesson serves only the key whose job taught it
    kind TEXT NOT NULL,  -- absent_tool, failed_before or candidate
    subject TEXT NOT NULL,  -- the tool, the job's digest, or the text that a script must hold
    environment TEXT NOT NULL,  -- a digest of what it depends on; empty for none
    text TEXT NOT NULL,
    status TEXT NOT NULL,  -- verified, uncorroborated, corroborated, retired or lapsed
    confirmations INTEGER NOT NULL,
    job_id TEXT NOT NULL,
    updated_at REAL NOT NULL,
    PRIMARY KEY (key, kind, subject)
) WITHOUT ROWID;
