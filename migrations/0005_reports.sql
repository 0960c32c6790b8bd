-- All of this can be rebuilt from the jobs and attempts. Days are those of the zone in the setting `totals_zone`.

-- The sums of ended attempts, less their refunds, packed by day and by month. `backend/usage/cells.rs` has the format.
CREATE TABLE usage_blocks (
    id INTEGER PRIMARY KEY,
    -- What its cells tell apart: 0 for kinds of use alone, 1 for projects too, and 2 for one project's users.
    detail INTEGER NOT NULL,
    -- 0 unless `detail` is 2.
    project_id INTEGER NOT NULL,
    -- Days since 1970. For a month, minus those of its first day.
    span INTEGER NOT NULL,
    -- Of all its cells, and of those that an allocation paid for.
    charged INTEGER NOT NULL,
    debited INTEGER NOT NULL,
    cells BLOB NOT NULL
) STRICT;

CREATE UNIQUE INDEX usage_blocks_by_span ON usage_blocks (detail, span, project_id);
CREATE INDEX usage_blocks_by_project ON usage_blocks (project_id, span, charged, debited);

-- In which projects' blocks a user appears.
CREATE TABLE usage_users (
    user_id INTEGER NOT NULL,
    project_id INTEGER NOT NULL,
    PRIMARY KEY (user_id, project_id)
) STRICT, WITHOUT ROWID;

-- Attempts that count already, and are not in the blocks yet.
CREATE TABLE usage_pending (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- -1 takes them back.
    sign INTEGER NOT NULL,
    -- JSON.
    uses TEXT NOT NULL
) STRICT;

-- Finds ended jobs by any mix of filters. It only grows, so what it finds is checked against the job itself.
-- The linter does not know FTS5's options.
CREATE VIRTUAL TABLE job_words USING fts5 (words, content = '', columnsize = 0, detail = none, tokenize = ascii);

-- Ended jobs whose words are not in it yet.
CREATE TABLE jobs_to_index (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job_id INTEGER NOT NULL
) STRICT;

CREATE TRIGGER job_is_indexed_anew AFTER UPDATE OF ended_at, user_id, restarts ON jobs
WHEN (new.ended_at IS NOT NULL) BEGIN
    INSERT INTO jobs_to_index (job_id) VALUES (new.id);
END;
