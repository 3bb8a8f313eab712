CREATE TABLE alerts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sensor TEXT NOT NULL,
    signal TEXT,
    signal_description TEXT,
    severity TEXT NOT NULL,
    title TEXT NOT NULL,
    observed_at REAL NOT NULL,
    received_at REAL NOT NULL,
    weight REAL NOT NULL,
    score REAL NOT NULL,
    fused_score REAL NOT NULL,
    jobs TEXT NOT NULL,  -- JSON: the ids of the jobs that ran at the time
    detail TEXT NOT NULL  -- JSON; last, so that reading the rest never walks through it
);
CREATE INDEX alerts_by_sensor ON alerts (sensor, received_at);
CREATE INDEX alerts_by_age ON alerts (received_at, score);

-- Every signed alert that was filed or dropped, so that none counts twice.
CREATE TABLE alert_ids (
    sensor TEXT NOT NULL,
    ident TEXT NOT NULL,
    issued_at REAL NOT NULL,
    PRIMARY KEY (sensor, ident)
) WITHOUT ROWID;

CREATE TABLE briefs (
    alert_id INTEGER PRIMARY KEY REFERENCES alerts ON DELETE CASCADE,
    written_at REAL,  -- NULL while it is owed
    author TEXT,  -- 'model' or 'records'
    text TEXT
);
