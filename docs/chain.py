"""Solves (A Aᵀ) x = b on the portal that GPUPORT_URL and GPUPORT_TOKEN name."""

import io
import json
import os
import time
from urllib.request import Request, urlopen

import numpy as np


def call(method: str, path: str, body: bytes | None = None) -> bytes:
    headers = {"Authorization": f"Bearer {os.environ['GPUPORT_TOKEN']}", "Content-Type": "application/json"}
    with urlopen(Request(f"{os.environ['GPUPORT_URL']}/api/v1{path}", body, headers, method=method)) as reply:
        return bytes(reply.read())


a, b = np.random.rand(300, 500), np.random.rand(300)
for name, array in [("a", a), ("at", a.T), ("b", b)]:
    file = io.BytesIO()
    np.save(file, array)
    call("PUT", f"/files/home/example/{name}.npy", file.getvalue())

steps = [
    {"name": "gram", "kernel": "product", "arguments": ["example/a.npy", "example/at.npy"]},
    {"name": "x", "kernel": "solve", "arguments": ["@gram", "example/b.npy", "--method", "cholesky"]},
]
job = json.loads(call("POST", "/chains", json.dumps({"steps": steps}).encode()))[-1]["id"]
while (state := json.loads(call("GET", f"/jobs/{job}"))["state"]) in ("PENDING", "RUNNING"):
    time.sleep(0.2)
assert state == "COMPLETED", state

x = np.load(io.BytesIO(call("GET", f"/jobs/{job}/files/result.npy")))
print("It agrees with NumPy:", np.allclose(x, np.linalg.solve(a @ a.T, b)))
