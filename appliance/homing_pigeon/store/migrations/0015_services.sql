-- What a job that is a service has beside its row in `jobs`.
CREATE TABLE services (
    seq INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    name TEXT NOT NULL,
    ports TEXT NOT NULL,  -- a JSON list
    started_by TEXT NOT NULL,  -- the id of its `start_service` job
    expires_at REAL NOT NULL
);
CREATE INDEX services_by_name ON services (name);
CREATE INDEX services_by_start ON services (started_by);

-- When each job was accepted, for the keys that have `max_jobs_per_hour`.
CREATE TABLE accepted_jobs (key TEXT NOT NULL, at REAL NOT NULL);
CREATE INDEX accepted_jobs_by_key ON accepted_jobs (key, at);
