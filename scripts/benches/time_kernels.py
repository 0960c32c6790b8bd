"""Times the workloads beside their peers, in the working folder. Its arguments are the program, and cpu or cuda."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

PROGRAM, DEVICE = sys.argv[1:]
random = np.random.default_rng()
Work = Callable[[], object]


def once(work: Work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def compare(label: str, words: str, peers: dict[str, Work], target: float | None) -> None:
    """Takes turns seven times, since a machine's speed drifts. Each time is of computing alone."""

    def own_time(repeat: int) -> float:
        command = [PROGRAM, "kernel", *words.split(), f"--device={DEVICE}", "--json", f"--repeat={repeat}"]
        return float(json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["seconds"])

    whole, slowest = once(lambda: own_time(1)), max(once(work) for work in peers.values())
    ours, theirs, repeat = [], {name: list[float]() for name in peers}, min(41, int(1 / slowest) | 1)
    for _ in range(7):
        # OpenBLAS's threads spin for a while after their work.
        time.sleep(0.3)
        ours.append(own_time(repeat))
        for name, work in peers.items():
            theirs[name].append(statistics.median(once(work) for _ in range(repeat)))
    own, times = statistics.median(ours), {name: statistics.median(each) for name, each in theirs.items()}
    ratio = min(times.values()) / own
    others = ", ".join(f"{name} {1000 * seconds:.2f} ms" for name, seconds in times.items())
    verdict = f" (target {target}×, {'met' if ratio >= target else 'MISSED'})" if target else ""
    print(f"  {label:34} {1000 * own:.2f} ms; {others}: {ratio:.2f}×{verdict}; with its files {1000 * whole:.0f} ms")


def saved(name: str, array: Any) -> Any:
    np.save(name, array)
    return array


def on_card(*arrays: Any) -> list[Any]:
    import torch

    return [torch.tensor(array, device="cuda") for array in arrays]


def finished(work: Work) -> Work:
    import torch

    return lambda: (work(), torch.cuda.synchronize())


def step(library: Any, weights: Any, codes: Any, values: Any, rest: Any) -> Any:
    z = (weights @ library.concatenate([values, rest], 1)[..., None])[..., 0]
    mixed = library.where(codes == 1, 1 / (1 + library.exp(-z)), library.tanh(z))
    return library.where(codes == 3, z * (z > 0), mixed)


def networks(count: int, neurons: int, steps: int, target: float | None) -> None:
    weights = saved("w", (random.normal(size=(count, neurons, neurons + 2)) * 0.5 / neurons**0.5).astype("f4"))
    codes, inputs = saved("f", random.integers(1, 4, (count, neurons))), saved("x", random.random(steps, "f4"))
    rests = np.stack([inputs, np.ones_like(inputs)], 1)[:, None].repeat(count, 1)
    zeros = np.zeros((count, neurons), "f4")

    def loop(library: Any, weights: Any, codes: Any, values: Any, rests: Any) -> Any:
        return library.stack([(values := step(library, weights, codes, values, rest))[:, 0] for rest in rests])

    peers: dict[str, Work]
    if DEVICE == "cuda":
        import torch

        tensors, graph = on_card(weights, codes, zeros, rests), torch.cuda.CUDAGraph()
        loop(torch, *tensors)
        with torch.cuda.graph(graph):
            loop(torch, *tensors)
        peers = {"PyTorch with graphs": finished(graph.replay)}
    else:
        import jax

        def scanned(weights: Any, codes: Any, zeros: Any, rests: Any) -> Any:
            return jax.lax.scan(lambda y, x: ((z := step(jax.numpy, weights, codes, y, x)), z[:, 0]), zeros, rests)[1]

        compiled, arrays = jax.jit(scanned), jax.device_put([weights, codes, zeros, rests])
        peers = {
            "NumPy": lambda: loop(np, weights, codes, zeros, rests),
            "JAX": lambda: compiled(*arrays).block_until_ready(),
        }
    compare(f"{count} networks × {neurons} × {steps} steps", "rnn w.npy f.npy x.npy", peers, target)


def exact(size: int, target: float | None) -> None:
    import flint

    arrays = [saved(name, random.integers(-(2**31), 2**31, (size, width))) for name, width in [("a", size), ("b", 1)]]
    a, b = (flint.fmpz_mat(array.tolist()) for array in arrays)
    compare(f"exact solve, n = {size}", "exact-solve a.npy b.npy", {"FLINT": lambda: a.solve(b)}, target)


def sparse(side: int, target: float | None) -> None:
    a = scipy.sparse.linalg.LaplacianNd((side,) * 3, boundary_conditions="dirichlet").tosparse().astype(float).tocsr()
    x = saved("x", random.random(side**3))
    scipy.sparse.save_npz("a.npz", a, compressed=False)
    peers: dict[str, Work] = {"SciPy": lambda: a @ x}
    if DEVICE == "cuda":
        import torch

        *parts, vector = on_card(a.indptr, a.indices, a.data, x)
        matrix = torch.sparse_csr_tensor(*parts, a.shape)
        peers = {"cuSPARSE": finished(lambda: matrix @ vector)}
    compare(f"Laplacian on {side}³ × vector", "spmv a.npz x.npy", peers, target)


def dense(size: int, target: float | None) -> None:
    a, b, x = saved("a", random.random((size, size))), saved("b", random.random((size, size))), saved("x", np.ones(size))
    product: dict[str, Work] = {"NumPy": lambda: a @ b}
    solve: dict[str, Work] = {"NumPy": lambda: np.linalg.solve(a, x)}
    if DEVICE == "cuda":
        import torch

        a, b, x = on_card(a, b, x)
        product, solve = {"PyTorch": finished(lambda: a @ b)}, {"PyTorch": finished(lambda: torch.linalg.solve(a, x))}
    compare(f"f64 product, n = {size}", "product a.npy b.npy", product, target)
    compare(f"f64 solve, n = {size}", "solve a.npy x.npy", solve, target)


for population, aim in [((37, 11, 200), None), ((1024, 32, 1000), 5), ((3001, 67, 300), None)]:
    networks(*population, aim)
for size, aim in [(61, None), (500, 2), (701, None)]:
    exact(size, aim if DEVICE == "cpu" else None)
for side in [31, 128, 161]:
    sparse(side, None if side != 128 else 2 if DEVICE == "cpu" else 1.2)
for size in [301, 2048, 3001]:
    dense(size, 0.95 if size == 2048 else None)
