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
