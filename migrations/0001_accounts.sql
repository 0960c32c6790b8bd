-- Times are Unix seconds. Secrets are stored as SHA-256 hashes, and passwords as Argon2id.

CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;

-- Ids are never reused, because a managed account's uid and home follow from its id.
CREATE TABLE users (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    username TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    email TEXT NOT NULL COLLATE nocase,
    email_confirmed INTEGER NOT NULL DEFAULT 0,
    affiliation TEXT NOT NULL,
    purpose TEXT NOT NULL,
    -- An imported account stands for a user of Slurm, until someone's own is linked to that Unix account.
    status TEXT NOT NULL CHECK (
        status IN ('unconfirmed', 'pending', 'rejected', 'active', 'suspended', 'expired', 'closed', 'imported')
    ),
    -- What the admin said who set the status.
    status_reason TEXT,
    expires_at INTEGER,
    expiry_reminded INTEGER NOT NULL DEFAULT 0,
    admin INTEGER NOT NULL,
    -- Empty for an account that has no password.
    password_hash TEXT NOT NULL,
    -- A login holds the version that it was made with, and ends when that changes.
    password_version INTEGER NOT NULL DEFAULT 1,
    password_temporary INTEGER NOT NULL,
    totp_secret BLOB,
    -- The time step of the last code that was used, so that none works twice.
    totp_step INTEGER NOT NULL DEFAULT 0,
    timezone TEXT,
    -- JSON: the topics of mail that the user does not want.
    muted TEXT NOT NULL DEFAULT '[]',
    -- The --mail-type of a job that gives none.
    job_mail TEXT NOT NULL DEFAULT '',
    unix_account TEXT UNIQUE COLLATE nocase,
    created_at INTEGER NOT NULL,
    -- Anyone may register with any address, so that a refusal reveals nothing. Only one account can come to own it.
    owns_email INTEGER GENERATED ALWAYS AS (
        status IN ('active', 'suspended', 'expired') OR (status = 'pending' AND email_confirmed)
    )
) STRICT;

CREATE UNIQUE INDEX users_by_email ON users (email)
WHERE owns_email;
CREATE INDEX users_by_any_email ON users (email);
CREATE INDEX users_expiring ON users (expires_at)
WHERE status = 'active' AND expires_at IS NOT NULL;
CREATE INDEX admins ON users (id)
WHERE admin;

-- Who a user is to an OpenID Connect provider or a directory.
CREATE TABLE identities (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user_id INTEGER NOT NULL REFERENCES users ON DELETE CASCADE,
    issuer TEXT NOT NULL,
    subject TEXT NOT NULL,
    -- For people to read. It decides nothing.
    label TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    UNIQUE (issuer, subject)
) STRICT;

CREATE INDEX identities_by_user ON identities (user_id);

CREATE TABLE recovery_codes (
    user_id INTEGER NOT NULL REFERENCES users ON DELETE CASCADE,
    code_hash BLOB NOT NULL,
    PRIMARY KEY (user_id, code_hash)
) STRICT, WITHOUT ROWID;

CREATE TABLE ssh_keys (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user_id INTEGER NOT NULL REFERENCES users ON DELETE CASCADE,
    fingerprint TEXT NOT NULL,
    -- Its type and its bytes, with no options and no comment.
    public_key TEXT NOT NULL,
    label TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    UNIQUE (user_id, fingerprint)
) STRICT;

CREATE TABLE sessions (
    id_hash BLOB PRIMARY KEY,
    user_id INTEGER NOT NULL REFERENCES users ON DELETE CASCADE,
    record TEXT NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX sessions_by_user ON sessions (user_id);
CREATE INDEX sessions_by_expiry ON sessions (expires_at);

-- Links that work once.
CREATE TABLE links (
    token_hash BLOB PRIMARY KEY,
    purpose TEXT NOT NULL CHECK (purpose IN ('setup', 'confirm', 'reset', 'second_step', 'arrival')),
    user_id INTEGER REFERENCES users ON DELETE CASCADE,
    -- The address that it was mailed to, or the outside identity that has arrived.
    proves TEXT,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX links_by_user ON links (user_id);
CREATE INDEX links_by_expiry ON links (expires_at);

CREATE TABLE api_tokens (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user_id INTEGER NOT NULL REFERENCES users ON DELETE CASCADE,
    label TEXT NOT NULL,
    token_hash BLOB NOT NULL UNIQUE,
    -- JSON.
    scopes TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;

CREATE INDEX api_tokens_by_user ON api_tokens (user_id);

-- A message is deleted once the mail server has taken it, since it may hold a link that is still valid.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    message_id TEXT NOT NULL,
    recipient TEXT NOT NULL,
    subject TEXT NOT NULL,
    plain TEXT NOT NULL,
    html TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0,
    next_try_at INTEGER NOT NULL,
    last_error TEXT
) STRICT;

CREATE INDEX outbox_by_turn ON outbox (next_try_at);
