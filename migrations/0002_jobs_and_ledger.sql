-- Amounts are whole GPU-seconds, and prices whole thousandths.

-- Ids are never reused, because a project's gid and folder follow from its id.
CREATE TABLE projects (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    title TEXT NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;

CREATE TABLE members (
    project_id INTEGER NOT NULL REFERENCES projects,
    user_id INTEGER NOT NULL REFERENCES users,
    role TEXT NOT NULL CHECK (role IN ('lead', 'manager', 'member')),
    PRIMARY KEY (project_id, user_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX members_by_user ON members (user_id);

CREATE TABLE invitations (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    token_hash BLOB NOT NULL UNIQUE,
    project_id INTEGER NOT NULL REFERENCES projects,
    email TEXT NOT NULL COLLATE nocase,
    role TEXT NOT NULL,
    invited_by INTEGER NOT NULL REFERENCES users,
    -- Whoever follows the link then reads that mailbox.
    mailed INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    UNIQUE (email, project_id)
) STRICT;

CREATE INDEX invitations_by_project ON invitations (project_id);

-- A project's allocations never overlap. The four sums are kept by the ledger's trigger and by nothing else.
CREATE TABLE allocations (
    id INTEGER PRIMARY KEY,
    project_id INTEGER NOT NULL REFERENCES projects,
    starts_at INTEGER NOT NULL,
    ends_at INTEGER NOT NULL,
    granted INTEGER NOT NULL DEFAULT 0,
    held INTEGER NOT NULL DEFAULT 0 CHECK (held >= 0),
    used INTEGER NOT NULL DEFAULT 0,
    -- Time on the cards, before prices and refunds.
    raw INTEGER NOT NULL DEFAULT 0,
    -- JSON. Empty if all are allowed.
    gpu_types TEXT NOT NULL DEFAULT '[]',
    member_cap INTEGER,
    -- The last share of use that its leads were told of, in per cent.
    warned INTEGER NOT NULL DEFAULT 0,
    expiry_reminded INTEGER NOT NULL DEFAULT 0,
    CHECK (starts_at < ends_at)
) STRICT;

-- What each member has used and holds, kept by the same trigger.
CREATE TABLE shares (
    allocation_id INTEGER NOT NULL REFERENCES allocations,
    user_id INTEGER NOT NULL REFERENCES users,
    taken INTEGER NOT NULL,
    PRIMARY KEY (allocation_id, user_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX allocations_by_project ON allocations (project_id, ends_at);
CREATE INDEX allocations_by_end ON allocations (ends_at);

-- One script, which makes one job or the tasks of an array. Its id is that of its first job.
CREATE TABLE submissions (
    id INTEGER PRIMARY KEY,
    -- JSON: what was settled at admission, the prices included.
    terms TEXT NOT NULL,
    -- Lets a form that is sent twice make one job.
    once BLOB,
    -- Set until Slurm has it. Once `tried`, Slurm may have it already.
    handover TEXT CHECK (handover IN ('due', 'tried')),
    -- Empty for a job that came to Slurm another way.
    script TEXT NOT NULL
) STRICT;

CREATE INDEX submissions_to_hand_over ON submissions (id)
WHERE handover IS NOT NULL;

CREATE UNIQUE INDEX submissions_once ON submissions (once)
WHERE once IS NOT NULL;

-- Whose start or end has a submission's dependency looked at again.
CREATE TABLE waits (
    submission_id INTEGER NOT NULL REFERENCES submissions,
    on_submission_id INTEGER NOT NULL REFERENCES submissions,
    -- One of its jobs, or 0 for every one.
    on_job_id INTEGER NOT NULL,
    PRIMARY KEY (submission_id, on_submission_id, on_job_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX waits_by_awaited ON waits (on_submission_id, on_job_id);

-- A job that waits or runs has no `ended_at`. This table is also the queue of calls to the scheduler.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    submission_id INTEGER NOT NULL REFERENCES submissions,
    array_index INTEGER,
    user_id INTEGER NOT NULL REFERENCES users,
    project_id INTEGER NOT NULL REFERENCES projects,
    -- A job that came to Slurm another way may have none.
    allocation_id INTEGER REFERENCES allocations,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    -- If only one type could run it.
    gpu_type TEXT,
    -- Empty where the site has none.
    qos TEXT NOT NULL,
    -- Those that it may run in, between commas.
    partitions TEXT NOT NULL DEFAULT '',
    nodes INTEGER NOT NULL DEFAULT 1,
    gpus INTEGER NOT NULL,
    cpus INTEGER NOT NULL,
    memory_mb INTEGER NOT NULL,
    time_limit_minutes INTEGER NOT NULL,
    held INTEGER NOT NULL,
    submitted_at INTEGER NOT NULL,
    -- While either is set, the job is kept from the scheduler. A requeued job is held for `funds` until it has them.
    -- Slurm keeps its jobs back itself. There a `not_before` only means that it must be told of the `hold`.
    not_before INTEGER,
    hold TEXT CHECK (hold IN ('owner', 'admin', 'funds')),
    -- Since when neither has kept it back. Its age in the queue counts from then.
    queued_at INTEGER,
    restarts INTEGER NOT NULL DEFAULT 0,
    ended_at INTEGER,
    -- Set if it is to be stopped. An expiry stops only a job that has not started.
    stop TEXT CHECK (stop IN ('cancel', 'dependency', 'expiry', 'requeue')),
    reason TEXT,
    -- Its time limit was changed while it ran.
    relimited INTEGER NOT NULL DEFAULT 0,
    -- The events to mail, each between commas: those of --mail-type, and EXPIRY once that threatens it.
    mail TEXT NOT NULL,
    -- It came to Slurm another way than through the portal.
    direct INTEGER NOT NULL DEFAULT 0,
    -- It was entered after its end, and has no files.
    imported INTEGER NOT NULL DEFAULT 0,
    -- The id that users know, which an array's tasks share, and the task's own.
    slurm_id INTEGER,
    slurm_raw_id INTEGER,
    -- As Slurm last showed it. A requeue resets it.
    slurm_submitted_at INTEGER,
    -- A state of Slurm's that has no name here.
    slurm_state TEXT,
    -- What one of Slurm's commands said about it.
    notice TEXT
) STRICT;

-- New jobs follow this id. A restore sets the floor above all that may have been given out since its backup.
CREATE VIEW last_job AS
SELECT max(
    coalesce((SELECT max(jobs.id) FROM jobs), 0),
    coalesce((
        SELECT cast(settings.value AS INTEGER) FROM settings
        WHERE settings.name = 'job_floor'
    ), 0)
) AS id;

CREATE INDEX jobs_by_slurm_id ON jobs (slurm_id, array_index)
WHERE slurm_id IS NOT NULL;
CREATE INDEX jobs_by_raw_id ON jobs (slurm_raw_id)
WHERE slurm_raw_id IS NOT NULL AND array_index IS NOT NULL;
CREATE INDEX jobs_by_user ON jobs (user_id, submitted_at);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE INDEX jobs_active_by_user ON jobs (user_id)
WHERE ended_at IS NULL;
CREATE INDEX jobs_to_stop ON jobs (id)
WHERE ended_at IS NULL AND stop IS NOT NULL;

CREATE INDEX jobs_kept_back ON jobs (not_before)
WHERE ended_at IS NULL AND not_before IS NOT NULL;
CREATE INDEX jobs_active_tasks ON jobs (state, submission_id)
WHERE ended_at IS NULL AND array_index IS NOT NULL;
CREATE INDEX jobs_by_submission ON jobs (submission_id);
CREATE INDEX jobs_by_task ON jobs (submission_id, array_index)
WHERE array_index IS NOT NULL;
CREATE INDEX jobs_unfunded ON jobs (id)
WHERE ended_at IS NULL AND hold = 'funds';
CREATE INDEX jobs_relimited ON jobs (id)
WHERE ended_at IS NULL AND relimited;
CREATE INDEX jobs_to_mail ON jobs (submission_id)
WHERE ended_at IS NULL AND mail <> '';

-- Mail about a job or an array, which is written later because it quotes the log. Each event is mailed once.
CREATE TABLE job_mails (
    submission_id INTEGER NOT NULL REFERENCES submissions,
    event TEXT NOT NULL,
    job_id INTEGER NOT NULL REFERENCES jobs,
    -- Empty once it is in the outbox.
    due_at INTEGER,
    PRIMARY KEY (submission_id, event)
) STRICT, WITHOUT ROWID;

CREATE INDEX job_mails_due ON job_mails (due_at)
WHERE due_at IS NOT NULL;

-- Kept by triggers, so that admitting a job takes no longer behind a long queue.
CREATE TABLE active_jobs (
    user_id INTEGER NOT NULL REFERENCES users,
    qos TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    PRIMARY KEY (user_id, qos)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER job_is_counted AFTER INSERT ON jobs WHEN (new.ended_at IS NULL) BEGIN
    INSERT OR IGNORE INTO active_jobs (user_id, qos, jobs) VALUES (new.user_id, new.qos, 0);
    UPDATE active_jobs SET jobs = jobs + 1
    WHERE user_id = new.user_id AND qos = new.qos;
END;

CREATE TRIGGER job_is_counted_anew AFTER UPDATE OF ended_at, user_id, qos ON jobs BEGIN
    UPDATE active_jobs SET jobs = jobs - 1
    WHERE user_id = old.user_id AND qos = old.qos AND old.ended_at IS NULL;
    INSERT INTO active_jobs (user_id, qos, jobs)
    SELECT
        new.user_id,
        new.qos,
        1 AS jobs
    WHERE new.ended_at IS NULL
    ON CONFLICT DO UPDATE SET jobs = jobs + 1;
END;

-- A job form that a user has kept. With a project, its members can use it.
CREATE TABLE saved_jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    user_id INTEGER NOT NULL REFERENCES users,
    name TEXT NOT NULL,
    project_id INTEGER REFERENCES projects,
    script TEXT NOT NULL,
    -- JSON: the form's fields.
    fields TEXT NOT NULL,
    UNIQUE (user_id, name)
) STRICT;

CREATE INDEX saved_jobs_by_project ON saved_jobs (project_id);

-- One run of a job: the unit of accounting. `ended_at` and the next six are set when it ends.
CREATE TABLE attempts (
    id INTEGER PRIMARY KEY,
    job_id INTEGER NOT NULL REFERENCES jobs,
    -- The job's, when this began.
    restarts INTEGER NOT NULL,
    -- Without one it is counted, and debited nowhere.
    allocation_id INTEGER REFERENCES allocations,
    -- The job's.
    user_id INTEGER NOT NULL,
    project_id INTEGER NOT NULL REFERENCES projects,
    node TEXT NOT NULL,
    -- JSON: the cards' indexes on the node.
    cards TEXT NOT NULL,
    gpu_type TEXT,
    gpus INTEGER NOT NULL,
    cpus INTEGER NOT NULL,
    memory_mb INTEGER NOT NULL,
    -- Empty where the site has no partitions, or no QoS.
    partition_name TEXT,
    qos TEXT,
    simulated INTEGER NOT NULL,
    price INTEGER NOT NULL,
    -- JSON: the type, count and price of its cards, if they are of several types. `price` is then their mean.
    mix TEXT,
    -- Cluster, raw id, submit time and start time, once it has ended.
    slurm_key TEXT,
    started_at INTEGER NOT NULL,
    ended_at INTEGER,
    state TEXT,
    exit_code INTEGER,
    gpu_seconds INTEGER,
    charged INTEGER,
    peak_memory_mb INTEGER,
    -- Seconds since the job's submission. One ended attempt of each job has it, and counts for the job.
    waited INTEGER,
    -- JSON: what its cards' sensors add up to.
    gpu_use TEXT,
    refunded INTEGER NOT NULL DEFAULT 0 CHECK (refunded BETWEEN 0 AND coalesce(charged, 0))
) STRICT;

CREATE UNIQUE INDEX attempts_by_job ON attempts (job_id, restarts);
CREATE UNIQUE INDEX attempts_by_slurm_key ON attempts (slurm_key)
WHERE slurm_key IS NOT NULL;

-- JSON: a bounded series of sensor readings, for each card and for the latest attempts.
CREATE TABLE traces (
    kind TEXT NOT NULL CHECK (kind IN ('card', 'attempt')),
    id INTEGER NOT NULL,
    trace TEXT NOT NULL,
    PRIMARY KEY (kind, id)
) STRICT;

-- Hardware that gets no new job. With a start and an end it is a maintenance window, and otherwise a drain.
CREATE TABLE outages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- Every node, and the whole of it, if empty.
    node TEXT,
    card INTEGER,
    starts_at INTEGER,
    ends_at INTEGER,
    reason TEXT NOT NULL
) STRICT;

CREATE TABLE ledger (
    id INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    allocation_id INTEGER NOT NULL REFERENCES allocations,
    kind TEXT NOT NULL CHECK (kind IN ('grant', 'cut', 'hold', 'release', 'charge', 'refund')),
    amount INTEGER NOT NULL CHECK (amount >= 0),
    job_id INTEGER REFERENCES jobs,
    attempt_id INTEGER REFERENCES attempts,
    -- Who decided a grant, a cut or a refund, and why.
    decided_by TEXT,
    note TEXT
) STRICT;

CREATE INDEX ledger_decisions ON ledger (allocation_id)
WHERE decided_by IS NOT NULL;

-- It has the refunds too, or deleting a provisional attempt would read the whole ledger.
CREATE UNIQUE INDEX ledger_charges_once ON ledger (attempt_id, nullif(kind, 'refund'))
WHERE attempt_id IS NOT NULL;

CREATE TRIGGER ledger_keeps_sums AFTER INSERT ON ledger BEGIN
    UPDATE allocations
    SET
        granted = granted + iif(new.kind = 'grant', new.amount, 0) - iif(new.kind = 'cut', new.amount, 0),
        held = held + iif(new.kind = 'hold', new.amount, 0) - iif(new.kind = 'release', new.amount, 0),
        used = used + iif(new.kind = 'charge', new.amount, 0) - iif(new.kind = 'refund', new.amount, 0),
        raw = raw + iif(new.kind = 'charge', (
            SELECT attempts.gpu_seconds FROM attempts
            WHERE attempts.id = new.attempt_id
        ), 0)
    WHERE id = new.allocation_id;
    INSERT OR REPLACE INTO shares (allocation_id, user_id, taken)
    SELECT
        new.allocation_id,
        j.user_id,
        coalesce(s.taken, 0) + iif(new.kind IN ('hold', 'charge'), new.amount, -new.amount) AS taken
    FROM jobs AS j
    LEFT JOIN shares AS s ON j.user_id = s.user_id AND s.allocation_id = new.allocation_id
    WHERE j.id = new.job_id;
END;

CREATE TRIGGER new_job_holds AFTER INSERT ON jobs WHEN (new.allocation_id IS NOT NULL AND new.ended_at IS NULL) BEGIN
    INSERT INTO ledger (at, allocation_id, kind, amount, job_id)
    VALUES (new.submitted_at, new.allocation_id, 'hold', new.held, new.id);
END;

CREATE TRIGGER ledger_is_never_changed BEFORE UPDATE ON ledger BEGIN
    SELECT raise(ABORT, 'the ledger is append-only');
END;

CREATE TRIGGER ledger_is_never_cut BEFORE DELETE ON ledger BEGIN
    SELECT raise(ABORT, 'the ledger is append-only');
END;
