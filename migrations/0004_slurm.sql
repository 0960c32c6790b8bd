-- What the portal has charge of in Slurm's database: a limit of an association or, with no limit, the association.
CREATE TABLE slurm_charge (
    account TEXT NOT NULL,
    -- Empty for the account's own.
    unix_account TEXT NOT NULL,
    limit_name TEXT NOT NULL,
    -- The value before the portal's, which is put back.
    found INTEGER,
    PRIMARY KEY (account, unix_account, limit_name)
) STRICT, WITHOUT ROWID;

-- A cancel of all of a user's jobs, or of those in a project. It also takes in jobs that the portal had yet to see.
CREATE TABLE sweeps (
    user_id INTEGER NOT NULL,
    -- 0 for every one.
    project_id INTEGER NOT NULL,
    at INTEGER NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (user_id, project_id)
) STRICT, WITHOUT ROWID;
