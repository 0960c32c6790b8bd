"""Writes HyperQueue's median start delay in ms, and the empty tasks it finishes a second on 8 slots, into a folder."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from hyperqueue import Client, Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

TASKS = 4000


def start_delay(client: Client, log: Path) -> float:
    job = Job(default_workdir=log.parent)
    job.program(["bash", "-c", "echo $EPOCHREALTIME"], stdout=str(log))
    time.sleep(0.2)
    began = time.time()
    client.wait_for_jobs([client.submit(job)])
    return 1000 * (float(log.read_text()) - began)


def finished(client: Client, folder: Path) -> float:
    job = Job(default_workdir=folder)
    for _ in range(TASKS):
        job.program(["bash", "-c", "true"])
    began = time.monotonic()
    client.wait_for_jobs([client.submit(job)])
    return TASKS / (time.monotonic() - began)


def main() -> None:
    folder = Path(tempfile.mkdtemp(dir=sys.argv[1]))
    with LocalCluster(str(folder), WorkerConfig(cores=8)) as cluster:
        client = cluster.client()
        delay = statistics.median(start_delay(client, folder / "clock") for _ in range(21))
        Path(sys.argv[1], "hyperqueue").write_text(f"{delay:.1f} {finished(client, folder):.1f}\n")


if __name__ == "__main__":
    main()
