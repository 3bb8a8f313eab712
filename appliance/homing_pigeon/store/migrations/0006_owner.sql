-- The owner's line: approvals, pages, conversations and the Oracle's memory.

CREATE TABLE approvals (
    seq INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    digest TEXT NOT NULL,  -- of exactly what will run
    token TEXT NOT NULL UNIQUE,  -- names this one request in a button
    expires_at REAL NOT NULL,
    asked INTEGER NOT NULL DEFAULT 0,  -- its card has been queued
    decision TEXT CHECK (decision IN ('approved', 'denied'))
);
-- Apart from `approvals`, so that a decision never rewrites a large text.
CREATE TABLE cards (
    seq INTEGER PRIMARY KEY REFERENCES approvals ON DELETE CASCADE,
    whole TEXT NOT NULL,
    redacted TEXT NOT NULL
);

-- For each trigger, what has happened since it last paged.
CREATE TABLE incidents (
    topic TEXT PRIMARY KEY,
    count INTEGER NOT NULL,
    details TEXT NOT NULL,  -- JSON: the first few
    paged_at REAL NOT NULL DEFAULT 0
) WITHOUT ROWID;

-- What is to be told to the owner, and what was.
CREATE TABLE letters (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('page', 'answer', 'card')),
    route TEXT NOT NULL,  -- JSON: the channel's own notes
    queued_at REAL NOT NULL,
    due_at REAL,  -- NULL once sent or given up
    give_up_at REAL NOT NULL,
    sent_at REAL,
    last_error TEXT,
    text TEXT NOT NULL
);
CREATE INDEX letters_due ON letters (channel, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE turns (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    conversation TEXT NOT NULL,
    ident TEXT NOT NULL,  -- the channel's name for the message
    route TEXT NOT NULL,  -- JSON: how to answer
    asked_at REAL NOT NULL,
    preamble TEXT NOT NULL,  -- a mail's sender, subject and attachment names
    question TEXT NOT NULL,
    answer TEXT,  -- NULL while pending
    cited TEXT NOT NULL DEFAULT '[]',  -- JSON: the names of the records that the answer rests on
    had_output INTEGER NOT NULL DEFAULT 0,
    UNIQUE (channel, ident)
);
CREATE INDEX turns_by_conversation ON turns (channel, conversation, id);

CREATE TABLE notes (id INTEGER PRIMARY KEY AUTOINCREMENT, at REAL NOT NULL, text TEXT NOT NULL);

-- Made from the other tables when somebody searches, so it can always be emptied.
CREATE TABLE memory_entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    ref TEXT NOT NULL,
    state TEXT NOT NULL,  -- a record whose state has changed is indexed again
    at REAL NOT NULL,
    UNIQUE (kind, ref)
);
CREATE INDEX memory_by_time ON memory_entries (at);
CREATE VIRTUAL TABLE memory USING fts5(text, tokenize = 'porter unicode61');
CREATE TRIGGER memory_forgets AFTER DELETE ON memory_entries BEGIN DELETE FROM memory WHERE rowid = old.id; END;
