"""Holds `gpuport kernel` against NumPy, SciPy and FLINT, on random inputs of odd sizes. Its arguments are the command."""

import json
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import flint
import numpy as np
import scipy.io
import scipy.linalg
import scipy.sparse.linalg
from scipy import sparse

random = np.random.default_rng(int(os.environ.get("SEED", "9")))


def run(words, **arrays):
    for name, array in arrays.items():
        np.save(name, array)
    return subprocess.run([*sys.argv[1:], *words.split(), "--json"], capture_output=True, text=True, check=False)


def report(words, **arrays):
    done = run(words, **arrays)
    assert done.returncode == 0, (words, done.stderr)
    said = json.loads(done.stdout)
    assert said["device"] and said["seconds"] > 0 and said["rate"] > 0, said
    return said


def gives(words, expected, tolerance, file="result.npy", **arrays):
    said, found = report(words, **arrays), np.load(file)
    assert found.shape == expected.shape, (words, found.shape, expected.shape)
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max(), (words, found, expected)
    return said


def refuses(words, cause, **arrays):
    done = run(words + " --out refused", **arrays)
    assert done.returncode == 1 and cause in done.stderr and not os.path.exists("refused"), (words, done.stderr)


def dense():
    for rows, inner, columns in [(1, 1, 1), (37, 5, 129), (201, 333, 3), (5, 9, 8209)]:
        a, b = random.normal(size=(rows, inner)), random.normal(size=(inner, columns))
        assert gives("product a.npy b.npy", a @ b, 1e-13, a=a, b=np.asfortranarray(b))["residual"] < 1e-14
        gives("product a.npy b.npy", a @ b[:, 0], 1e-4, a=a.astype("f4"), b=b[:, 0].astype(">f4"))
        assert np.load("result.npy").dtype == np.float32
    for kind in ["?", "i1", "u1", ">i2", "u2", "i4", "u4", "i8", "u8", "f2", ">f8"]:
        a = np.asfortranarray(random.integers(0, 99, (7, 3)).astype(kind))
        gives("product a.npy b.npy", a.astype(float) @ np.arange(3.0), 0, a=a, b=np.arange(3))
    for size, columns in [(1, 1), (33, 2), (257, 19)]:
        a, b = random.normal(size=(size, size)), random.normal(size=(size, columns))
        definite = a @ a.T + size * np.eye(size)
        assert gives("solve a.npy b.npy", np.linalg.solve(a, b), 1e-8, a=a, b=b)["residual"] < 1e-14
        gives("solve a.npy b.npy --precision f32", np.linalg.solve(definite, b[:, 0]), 1e-4, a=definite, b=b[:, 0])
        scipy.io.mmwrite("a.mtx", definite, symmetry="symmetric")
        report("solve a.mtx b.npy --method cholesky --out x.mtx", b=b)
        assert np.allclose(scipy.io.mmread("x.mtx"), np.linalg.solve(definite, b), rtol=0, atol=1e-12)
    refuses("product a.npy b.npy", "needs a row for each", a=np.ones((3, 4)), b=np.ones((3, 4)))
    refuses("product a.npy b.npy", "[0, 1] is NaN", a=np.array([[1, np.nan]]), b=np.ones(2))
    refuses("product a.npy b.npy", "its type is", a=np.ones((2, 2), complex))
    refuses("product a.npy b.npy", "MiB of memory", a=np.ones((999_999, 1)), b=np.ones((1, 999_999)))
    assert "ill-conditioned" in report("solve a.npy b.npy", a=scipy.linalg.hilbert(11), b=np.ones(11))["note"]
    assert report("solve a.npy b.npy", a=scipy.linalg.hilbert(5), b=np.ones(5))["note"] is None
    assert "written as .txt" in run("exact-solve a.npy b.npy --out x.npy").stderr
    low = random.normal(size=(41, 40))
    refuses("solve a.npy b.npy", "singular", a=low @ random.normal(size=(40, 41)), b=np.ones(41))
    refuses("solve a.npy b.npy --method cholesky", "not symmetric")
    refuses("solve a.npy b.npy --method cholesky", "not positive definite", a=-np.eye(41))
    os.truncate("a.npy", 999)
    refuses("solve a.npy b.npy", "cut short")


def sparse_algebra():
    for rows, columns, density in [(1, 1, 1), (77, 301, 0.1), (1001, 70_001, 0.0002)]:
        a, x = sparse.random_array((rows, columns), density=density, rng=random), random.normal(size=columns)
        scipy.io.mmwrite("a.mtx", a)
        a = a.tocsr()
        report("pack a.mtx")
        for name in ["a.mtx", "packed.npz"]:
            gives(f"spmv {name} x.npy", a @ x, 1e-13, x=x)
        for layout in ["csr", "csc", "coo"]:
            sparse.save_npz("a.npz", a.asformat(layout))
            gives("spmv a.npz x.npy", a @ x, 1e-13)
    # Out of order, with entries in one place, and with only its last values too exact for f32.
    values, places = np.append(random.integers(1, 9, 693), random.normal(size=7)), random.integers(0, 9, 700)
    a = sparse.csr_array((values, places, np.arange(0, 701, 7)), shape=(100, 9))
    sparse.save_npz("a.npz", a)
    gives("spmv a.npz x.npy", a @ np.arange(9.0), 1e-13, x=np.arange(9.0))
    whole = dict(np.load("a.npz"))
    for name, wrong, cause in [
        ("indices", places + 2**32, "array indices, its entry [0] is negative or too large"),
        ("indices", places + 1, "do not fit"),
        ("indptr", whole["indptr"][::-1], "do not fit"),
        ("indptr", whole["indptr"][:-1], "do not fit"),
    ]:
        np.savez("a.npz", **whole | {name: wrong})
        refuses("spmv a.npz x.npy", cause)
    a = -sparse.linalg.LaplacianNd((13, 7, 31), boundary_conditions="dirichlet").tosparse().astype(float).tocsr()
    b = random.normal(size=a.shape[0])
    sparse.save_npz("a.npz", a)
    assert gives("cg a.npz b.npy --tolerance 1e-11", sparse.linalg.spsolve(a, b), 1e-9, b=b)["residual"] <= 1e-11
    report("pack a.npz")
    assert os.path.getsize("packed.npz") < os.path.getsize("a.npz") / 2
    refuses("cg a.npz b.npy --iterations 3", "needs more --iterations")
    refuses("cg a.npy b.npy", "not symmetric", a=np.triu(np.ones((5, 5))), b=np.ones(5))
    refuses("spmv a.npz b.npy", "the vector needs 2821 entries")


def exact():
    for size, bits, below in [(1, 3, 1), (23, 32, 1), (61, 4, 1), (9, 200, 1), (15, 9, 50)]:
        def entry(bits=bits, below=below):
            above = int.from_bytes(random.bytes(30), signed=True) >> (240 - bits) | 1
            return Fraction(above, int(random.integers(1, below + 1)))

        matrices = []
        for name, columns in [("a.mtx", size), ("b.mtx", 2)]:
            entries = [entry() for _ in range(size * columns)]
            with open(name, "w") as file:
                print("%%MatrixMarket matrix array real general", f"{size} {columns}", *entries, sep="\n", file=file)
            matrices.append(flint.fmpq_mat(columns, size, [flint.fmpq(str(each)) for each in entries]).transpose())
        report("exact-solve a.mtx b.mtx --out x.txt")
        expected = [" ".join(map(str, row)) for row in matrices[0].solve(matrices[1]).tolist()]
        assert Path("x.txt").read_text().splitlines() == expected, size
    report("exact-solve a.npy b.npy --out x.txt", a=np.array([[2, 0], [0, -3]], "i1"), b=np.array([4, 0.5]))
    assert Path("x.txt").read_text() == "2\n-1/6\n"
    refuses("exact-solve a.npy b.npy", "singular", a=np.array([[2, 4], [3, 6]]))


def simulate(weights, codes, inputs):
    values, steps = np.zeros(codes.shape), []
    for step in inputs:
        sources = np.hstack([values, np.tile([*step, 1], (len(weights), 1))])
        z = np.einsum("nij,nj->ni", weights, sources)
        values = np.choose(codes, [z, 1 / (1 + np.exp(-z)), np.tanh(z), z.clip(0), np.exp(-z * z), z / (1 + abs(z))])
        steps.append(values)
    return np.stack(steps, 1)


def networks():
    for count, neurons, width, outputs in [(1, 1, 1, 1), (19, 33, 3, 2), (5, 7, 2, 7)]:
        w = random.normal(size=(count, neurons, neurons + width + 1)) * 0.5 / neurons**0.5
        f, x = random.integers(0, 6, (count, neurons)), random.normal(size=(2, 21, width))
        y = random.normal(size=(2, 21, outputs))

        def errors(w, f=f, x=x, y=y, outputs=outputs):
            found = np.stack([simulate(w, f, each)[..., :outputs] for each in x], 1)
            return found, ((found - y) ** 2).mean((1, 2, 3))

        files = "w.npy f.npy x.npy --targets y.npy --errors e.npy"
        gives(f"rnn {files}", errors(w)[0], 1e-4, "outputs.npy", w=np.asfortranarray(w), f=f, x=x, y=y)
        assert np.allclose(np.load("e.npy"), errors(w)[1], rtol=1e-4)
        report(f"rnn-train {files} --epochs 1 --rate 1")
        way = random.normal(size=w.shape)
        slopes = (errors(w + 1e-7 * way)[1] - errors(w - 1e-7 * way)[1]) / 2e-7
        assert np.allclose(((w - np.load("trained.npy")) * way).sum((1, 2)), slopes, rtol=1e-3, atol=1e-4)
    assert report("rnn w.npy f.npy x.npy", w=w * 1e9, f=f * 0)["note"] == "Networks that overflowed: 5"
    refuses("rnn-train w.npy f.npy x.npy --targets y.npy", "every network has overflowed")
    refuses("rnn w.npy f.npy x.npy", "numbered 0 to 5", f=f + 6)
    refuses("rnn w.npy f.npy x.npy", "neurons + 5 inputs + 1", x=np.ones((4, 5)))


for part in [dense, sparse_algebra, exact, networks]:
    part()
print("It agrees with NumPy, SciPy and FLINT")
