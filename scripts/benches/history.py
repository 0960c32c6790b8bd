"""Invents a year of jobs in DuckDB, writes them as sacct would, and answers the yearly report from them.

history.py make FOLDER JOBS SEED: writes sacct.txt, and expected.csv with the exact sums.
history.py time FOLDER: prints DuckDB's median time in ms, from its own file, with no job split at a month's end.
"""

import statistics
import sys
import time
from pathlib import Path

import duckdb

# 5,000 users in 500 projects, a few of whom run most jobs. Each uses every kind of card, partition and QoS, which is
# the worst case for totals. One job in 200 is requeued once.
INVENT = """
CREATE MACRO chance(n, salt) AS (hash(n, salt, getvariable('seed')) % 1000003) / 1000003;
CREATE TABLE jobs AS
WITH drawn AS (
    SELECT n, n - (n % 200 = 1)::int AS id, floor(5000 * chance(id, 1) ** 2)::int AS person,
        1767225600 + (id::bigint * 362 * 86400) // getvariable('jobs') AS submitted,
        floor(-1800 * ln(1 - chance(id, 2)))::int AS waited,
        least(86400, 1 + floor(-7200 * ln(1 - chance(id, 3))))::int AS seconds
    FROM range(200, 200 + getvariable('jobs')) AS numbers(n))
SELECT id, 'user' || person AS person, 'project' || person % 500 AS project,
    submitted + (n - id) * (waited + seconds) AS submit, submit + waited AS start, start + seconds AS stop,
    [1, 1, 1, 2, 4][1 + floor(5 * chance(id, 4))::int] AS gpus,
    ['a100', 'a100', 'h100', 'l40s', 'v100'][1 + floor(5 * chance(id, 5))::int] AS card,
    ['short', 'short', 'long'][1 + floor(3 * chance(id, 6))::int] AS part,
    if(chance(id, 7) < 0.1, 'high', 'normal') AS qos,
    CASE WHEN n % 200 = 0 THEN 'REQUEUED' WHEN chance(n, 8) < 0.0001 THEN 'NODE_FAIL' WHEN chance(n, 8) < 0.1 THEN 'FAILED'
        WHEN chance(n, 8) < 0.15 THEN 'CANCELLED by 1' ELSE 'COMPLETED' END AS state,
    ['train-', 'eval-', 'sweep-', 'md-run-'][1 + floor(4 * chance(id, 9))::int] || floor(2000 * chance(id, 10))::int AS name
FROM drawn ORDER BY n;
CREATE MACRO spelt(seconds) AS strftime(make_timestamp(seconds * 1000000), '%Y-%m-%dT%H:%M:%S');
CREATE TABLE runs AS
SELECT project, make_timestamp(start * 1000000) AS started, gpus * (stop - start) AS gpu_seconds FROM jobs;
"""
SACCT = """
SELECT id AS JobID, person AS User, project AS Account, part AS Partition, qos AS QOS, state AS State,
    spelt(submit) AS Submit, spelt(start) AS Start, spelt(stop) AS "End",
    format('cpu={},gres/gpu:{}={},gres/gpu={},mem=16G', 4 * gpus, card, gpus, gpus) AS AllocTRES, name AS JobName
FROM jobs
"""
EXACT = """
SELECT project, strftime(month, '%Y-%m') AS month,
    sum(gpus * (least(stop, epoch(month + INTERVAL 1 MONTH)::bigint) - greatest(start, epoch(month)::bigint))) AS gpu_seconds
FROM (SELECT *, unnest(list_distinct([date_trunc('month', make_timestamp(start * 1000000)),
    date_trunc('month', make_timestamp((stop - 1) * 1000000))])) AS month FROM jobs)
WHERE year(month) = 2026 GROUP BY 1, 2 ORDER BY 1, 2
"""
REPORT = """
SELECT project, date_trunc('month', started), sum(gpu_seconds) / 3600 FROM runs
WHERE started >= '2026-01-01' AND started < '2027-01-01' GROUP BY 1, 2
"""


def make(database: duckdb.DuckDBPyConnection, folder: Path, jobs: int, seed: int) -> None:
    database.execute(f"SET VARIABLE jobs = {jobs}; SET VARIABLE seed = {seed}; SET enable_progress_bar = false; {INVENT}")
    database.sql(SACCT).write_csv(str(folder / "sacct.txt"), sep="|", quotechar="'")
    database.sql(EXACT).write_csv(str(folder / "expected.csv"))


def milliseconds(database: duckdb.DuckDBPyConnection) -> float:
    began = time.perf_counter()
    database.sql(REPORT).fetchall()
    return 1000 * (time.perf_counter() - began)


def main() -> None:
    folder = Path(sys.argv[2])
    with duckdb.connect(folder / "history.duckdb") as database:
        if sys.argv[1] == "make":
            make(database, folder, int(sys.argv[3]), int(sys.argv[4]))
        else:
            print(f"{statistics.median(milliseconds(database) for _ in range(21)):.1f}")


main()
