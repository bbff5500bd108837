"""The races of the library's calls. Ours include checking the input and building the ``Game``."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from refimpl import Game, Stepper, advance, cayley, oracle, skew_schur, solve, step
from refimpl.backend import resolve

from .games import skew_stack, sparse_payoff, state, whole
from .timing import Race, Runner


@dataclass(frozen=True)
class Plan:
    backend: str
    quick: bool
    data: Path | None

    @property
    def device(self) -> bool:
        return self.backend == "cupy"

    def sizes(self, *sizes: Any) -> tuple[Any, ...]:
        return sizes[:1] if self.quick else sizes


def _solvers(G: Any, eta: float, xp: Any) -> dict[str, Runner]:
    """The textbook line in each library that is installed."""
    n, h = G.shape[-1], eta / 2

    def textbook(library: Any, G: Any, identity: Any) -> Any:
        hG = h * G
        return library.linalg.solve(identity + hG, identity - hG)

    identity = xp.eye(n, dtype=G.dtype)
    peers: dict[str, Runner] = {xp.__name__: lambda: textbook(xp, G, identity)}
    if find_spec("torch"):
        torch = import_module("torch")
        tensors = torch.from_dlpack(G), torch.from_dlpack(identity)
        peers["torch"] = lambda: textbook(torch, *tensors)
    return peers


def _copier(G: Any, xp: Any) -> Runner:
    """The least that any method could cost: one pass from memory to memory."""
    out = xp.empty_like(G)

    def copy() -> Any:
        np.copyto(out, G) if xp is np else out.data.copy_from_device_async(G.data, G.nbytes)
        return out

    return copy


def batched_cayley(plan: Plan) -> Iterator[Race]:
    xp, entries = resolve(plan.backend).xp, 2**10 if plan.quick else 2**26 if plan.device else 2**21
    cases = [(n, dtype, 10.0, entries) for dtype in "df" for n in plan.sizes(3, 2, 4, 7, 12, 16, 17, 24, 32)]
    cases += [(n, dtype, eta, entries) for dtype, eta in (("d", 1e6), ("f", 1e3)) for n in plan.sizes(3, 16, 31)]
    cases += [(4, "d", 10.0, total) for total in plan.sizes(16, 16_000, (4 if plan.device else 10) * entries)]
    for n, dtype, eta, total in cases:
        G = skew_stack(total // n**2, n, np.dtype(dtype), xp)
        aimed = eta <= 10 and total == entries and (plan.device or dtype == "d") and plan.backend != "numpy"
        yield Race(
            "Batched cayley",
            f"{len(G):,} × {n}², {G.dtype}, η‖G‖ = {eta:g}",
            partial(cayley, G, eta, backend=plan.backend),
            _solvers(G, eta, xp),
            100 * eta * np.finfo(dtype).eps,
            (10 if plan.device else 5 if n <= 16 else 3) if aimed else None,
            {"copy": _copier(G, xp)},
            plan.device,
        )


def _krylov_races(plan: Plan, unknowns: int, structure: str, eta: float, dtype: str) -> Iterator[Race]:
    backend, rtol, h = resolve(plan.backend), 1e-10 if dtype == "d" else 1e-5, eta / 2
    linalg = import_module("cupyx.scipy.sparse.linalg" if plan.device else "scipy.sparse.linalg")
    host, p = sparse_payoff(unknowns // 2, structure).astype(dtype), unknowns // 2
    A, At, x = backend.asarray(host), backend.asarray(host.T.tocsr()), backend.asarray(state(unknowns, dtype))
    shifted = backend.asarray(sp.identity(unknowns, dtype, format="csr") + h * whole(host))
    normal = linalg.LinearOperator((p, p), lambda v: v + h * h * (At @ (A @ v)), dtype=A.dtype)

    def by_cg() -> Any:
        # The same bound on the residual of the whole system as the others have.
        m_v = linalg.cg(normal, x[p:] + h * (At @ x[:p]), rtol=0, atol=rtol / 2 * float(x @ x) ** 0.5)[0]
        return 2 * backend.xp.concatenate([x[:p] - h * (A @ m_v), m_v]) - x

    def by_gmres() -> Any:
        return 2 * linalg.gmres(shifted, x, rtol=rtol / 2)[0] - x

    game, case = Game.bilinear(A), f"{unknowns:,} unknowns, {structure}, {x.dtype}, η‖G‖ = {eta:g}"
    aimed = dtype == "d" and plan.backend != "numpy" and (plan.device or unknowns == 200_000)
    for name, peer, target in (
        ("gmres", by_gmres, 3 if plan.device else 8),
        ("cg", by_cg, None if plan.device else 1.5),
    ):
        yield Race(
            f"Matrix-free step against {name}",
            case,
            lambda: step(game, x, eta, solver="minres", backend=backend).x,
            {name: peer},
            100 * rtol,
            target if aimed else None,
            device=plan.device,
        )


def matrix_free_step(plan: Plan) -> Iterator[Race]:
    large, small = (2_000_000, 20_000) if plan.device else (200_000, 2_000)
    for case in plan.sizes(
        (small, "random", 10, "d"),
        (small, "grid", 100, "d"),
        (large, "random", 10, "d"),
        (large, "grid", 10, "d"),
        (large, "random", 100, "d"),
        (large, "grid", 10, "f"),
    ):
        yield from _krylov_races(plan, *case)
    for unknowns in () if plan.quick or plan.device else (10 * large, 50 * large):
        yield from (race for race in _krylov_races(plan, unknowns, "grid", 10, "d") if "cg" in race.peers)


def _frequencies(G: np.ndarray) -> np.ndarray:
    T = scipy.linalg.schur(G)[0]
    return np.sort(abs(np.diagonal(T, -1)))[::-1][: len(G) // 2]


def _schur_races(n: int) -> Iterator[Race]:
    G, A = skew_stack(1, n, np.dtype(float))[0], np.random.default_rng(0).standard_normal((n // 2, n // 2))
    peers: dict[str, Runner] = {
        "schur": lambda: _frequencies(G),
        "eigh": lambda: np.linalg.eigh(1j * G)[0][::-1][: n // 2],
    }
    for (name, peer), target in zip(peers.items(), (3, 2), strict=True):
        yield Race(
            f"skew_schur against {name}",
            f"n = {n}",
            lambda: skew_schur(G).omega,
            {name: peer},
            1e-12,
            target * (n >= 500) or None,
        )
    both = whole(A)
    yield Race(
        "skew_schur of two players",
        f"n = {n}",
        lambda: skew_schur(Game.bilinear(A)).omega,
        {"schur": lambda: _frequencies(both)},
        1e-12,
        10 if n >= 500 else None,
    )


def schur(plan: Plan) -> Iterator[Race]:
    for n in plan.sizes(50, 500, 1000, 2000):
        yield from _schur_races(n)


def _dense_race(plan: Plan, p: int, eta: float, dtype: str, two_players: bool) -> Race:
    backend = resolve(plan.backend)
    A = (np.random.default_rng(0).standard_normal((p, p)) / (2 * p**0.5)).astype(dtype)
    G = whole(A) if two_players else skew_stack(1, 2 * p, np.dtype(dtype))[0]
    A, G, x = map(backend.asarray, (A, G, state(2 * p, dtype)))

    def by_lu(solver: Any) -> Any:
        M = eta / 2 * G
        M.reshape(-1)[:: 2 * p + 1] = 1
        return 2 * solver(M, x) - x

    peers: dict[str, Runner] = {backend.xp.__name__: lambda: by_lu(backend.xp.linalg.solve)}
    if not plan.device:
        peers["scipy"] = lambda: by_lu(
            lambda M, x: scipy.linalg.lu_solve(scipy.linalg.lu_factor(M.T, True, False), x, 1, check_finite=False)
        )
    return Race(
        "Dense two-player step" if two_players else "Dense step",
        f"n = {2 * p}, {x.dtype}, η‖G‖ = {eta:g}",
        lambda: step(Game.bilinear(A) if two_players else Game(G), x, eta, backend=backend).x,
        peers,
        1000 * eta * np.finfo(dtype).eps,
        2.5 if two_players and p >= 1000 and dtype == "d" and eta <= 100 and not plan.device else None,
        device=plan.device,
    )


def dense_step(plan: Plan) -> Iterator[Race]:
    for case in plan.sizes(
        (2, 1, "d", True),
        (100, 10, "d", True),
        (1000, 10, "d", True),
        (1000, 100, "d", True),
        (2000, 10, "d", True),
        (1000, 10, "f", True),
        (1000, 1e9, "d", True),
        (1000, 10, "d", False),
    ):
        yield _dense_race(plan, *case)


def _solve_race(name: str, A: Any, backend: str, target: float | None) -> Race:
    a, b = -A @ state(A.shape[1]), -A.T @ state(A.shape[0])
    least_squares = partial(lsqr, atol=0, btol=1e-10, conlim=0, iter_lim=10**6)
    peer = {"lsqr twice": lambda: np.concatenate([least_squares(A.T, -b)[0], least_squares(A, -a)[0]])}
    return Race("solve", name, lambda: solve(Game.bilinear(A, a, b), backend=backend).x, peer, 1e-6, target)


def equilibrium(plan: Plan) -> Iterator[Race]:
    for size in plan.sizes(2000, 100_000):
        A = sparse_payoff(size, "random") + sp.identity(size)
        yield _solve_race(f"random and well conditioned, {size:,} a player", A, plan.backend, None)
    for name, target in (("illc1850", 30), ("lp_e226", None), ("ash219", None)) if plan.data else ():
        for file in sorted(Path(plan.data or "").rglob(f"{name}.mtx*"))[:1]:
            yield _solve_race(name, scipy.io.mmread(file, spmatrix=False).tocsr(), plan.backend, target)


def repeated_steps(plan: Plan) -> Iterator[Race]:
    G, x, steps = skew_stack(1, 200, np.dtype(float))[0], state(200), 1000 if plan.quick else 10**6

    def loop() -> np.ndarray:
        R, y = np.linalg.solve(np.eye(200) + G / 2, np.eye(200) - G / 2), x
        for _ in range(steps):
            y = R @ y
        return y

    yield Race(
        "advance", f"{steps:,} steps, n = 200", lambda: advance(Game(G), x, 1, steps).x, {"loop": loop}, 1e-7, 500
    )
    for n in plan.sizes(4, 30, 300):
        yield _stepper_race(n)


def _stepper_race(n: int) -> Race:
    G, x, identity = skew_stack(1, n, np.dtype(float))[0], state(n), np.eye(n)
    stepper = Stepper(Game(G), 1.0)
    peer = {"textbook": lambda: np.linalg.solve(identity + 0.5 * G, x - 0.5 * (G @ x))}
    return Race("A Stepper call", f"n = {n}", lambda: stepper(x).x, peer, 1e-13, 1 if n == 4 else None)


def _oracle_race(n: int, eta: float) -> Race:
    flint, G, x = import_module("flint"), skew_stack(1, n, np.dtype(float))[0], state(n)
    flint.ctx.prec = 128
    M, r = flint.arb_mat(np.eye(n).tolist()) + flint.arb_mat(G.tolist()) * (eta / 2), flint.arb_mat(x[:, None].tolist())
    peer = {"flint": lambda: np.array([float(entry) for entry in (2 * M.solve(r) - r).entries()])}
    return Race(
        "oracle.step",
        f"n = {n}, η‖G‖ = {eta:g}",
        lambda: oracle.step(Game(G), x, eta).x,
        peer,
        1e-15,
        20 if n >= 200 else None,
    )


def certified(plan: Plan) -> Iterator[Race]:
    if find_spec("flint"):
        yield from (_oracle_race(*case) for case in plan.sizes((20, 1), (200, 1), (201, 1e12)))
