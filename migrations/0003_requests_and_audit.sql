-- All that people ask for and others decide. An approved exception is in force until `ends_at`.
CREATE TABLE requests (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    user_id INTEGER NOT NULL REFERENCES users ON DELETE CASCADE,
    -- An exception without one is the user's own.
    project_id INTEGER REFERENCES projects,
    job_id INTEGER REFERENCES jobs,
    contact_id INTEGER REFERENCES users,
    -- JSON: what was asked for, and what was approved.
    asked TEXT NOT NULL,
    granted TEXT,
    reason TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('waiting', 'approved', 'rejected', 'withdrawn', 'revoked', 'expired')),
    created_at INTEGER NOT NULL,
    -- When it stopped waiting, and what was said then.
    decided_at INTEGER,
    decided_by TEXT,
    answer TEXT NOT NULL DEFAULT '',
    -- Likewise, when an exception was revoked or expired.
    ended_at INTEGER,
    ended_by TEXT,
    end_reason TEXT NOT NULL DEFAULT '',
    ends_at INTEGER,
    expiry_reminded INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE INDEX requests_by_user ON requests (user_id);
CREATE INDEX requests_by_project ON requests (project_id);
CREATE INDEX requests_by_contact ON requests (contact_id);
CREATE INDEX requests_waiting ON requests (id)
WHERE state = 'waiting';
CREATE INDEX requests_by_state ON requests (state, kind, ends_at);

-- People are named and not referred to, so that an entry outlives an account.
CREATE TABLE audit (
    id INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    actor TEXT NOT NULL,
    client TEXT,
    event TEXT NOT NULL,
    subject TEXT NOT NULL,
    -- JSON.
    old_value TEXT,
    new_value TEXT
) STRICT;

CREATE INDEX audit_by_time ON audit (at);

CREATE TRIGGER audit_is_never_changed BEFORE UPDATE ON audit BEGIN
    SELECT raise(ABORT, 'the audit log is append-only');
END;

CREATE TRIGGER audit_is_never_cut BEFORE DELETE ON audit BEGIN
    SELECT raise(ABORT, 'the audit log is append-only');
END;
