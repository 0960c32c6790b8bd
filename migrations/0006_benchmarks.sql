-- The benchmarks that admins have started.
CREATE TABLE benchmarks (
    job_id INTEGER PRIMARY KEY REFERENCES jobs,
    -- JSON, once the job has succeeded. The row of one that has failed is removed.
    outcome TEXT
) STRICT;

CREATE INDEX benchmarks_under_way ON benchmarks (job_id)
WHERE outcome IS NULL;
