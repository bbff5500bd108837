"""``cayley`` on a stack of small matrices, against the textbook line in each array library."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple

import numpy as np

import refimpl
from refimpl._core.arrays import FLOAT32, FLOAT64, Array
from refimpl.backend import resolve
from validation.bench.inputs import skew_stack
from validation.bench.plan import Plan
from validation.bench.timing import Race, Runner

TITLE = "Batched cayley"

MILD_ETA = 10.0
"""The matrices have norm 1, so this is η‖G‖."""


class _Case(NamedTuple):
    n: int
    dtype: np.dtype
    eta: float
    entries: int
    """In the whole stack."""


def _usual_entries(plan: Plan) -> int:
    """Enough that the fixed cost of a call does not count: in float64, 17 MB on a CPU and 537 MB on a GPU."""
    if plan.quick:
        return 2**10
    return 2**26 if plan.device else 2**21


def _cases(plan: Plan) -> Iterator[_Case]:
    entries = _usual_entries(plan)
    for dtype in (FLOAT64, FLOAT32):
        for n in plan.cases(3, 2, 4, 7, 12, 16, 17, 24, 32):
            yield _Case(n, dtype, MILD_ETA, entries)
    # At these step sizes, elimination alone does not keep R orthogonal.
    for dtype, eta in ((FLOAT64, 1e6), (FLOAT32, 1e3)):
        for n in plan.cases(3, 16, 31):
            yield _Case(n, dtype, eta, entries)
    # One matrix, a thousand, and a very large stack.
    most = (4 if plan.device else 10) * entries
    for total in plan.cases(16, 16_000, most):
        yield _Case(4, FLOAT64, MILD_ETA, total)


def _target(plan: Plan, case: _Case) -> float | None:
    if case.eta != MILD_ETA or case.entries != _usual_entries(plan):
        return None
    if not plan.compiled:
        return 1 if case.dtype == FLOAT32 else None
    if plan.device:
        return 10
    if case.dtype != FLOAT64:
        return None
    return 5 if case.n <= 16 else 3


def textbook(library: ModuleType, G: Array, identity: Array, h: float) -> Array:
    hG = h * G
    return library.linalg.solve(identity + hG, identity - hG)


def textbook_peers(G: Array, eta: float, xp: ModuleType) -> dict[str, Runner]:
    identity = xp.eye(G.shape[-1], dtype=G.dtype)
    peers: dict[str, Runner] = {xp.__name__: partial(textbook, xp, G, identity, eta / 2)}
    if find_spec("torch"):
        import torch

        peers["torch"] = partial(textbook, torch, torch.from_dlpack(G), torch.from_dlpack(identity), eta / 2)
    return peers


def _copier(G: Array, xp: ModuleType) -> Runner:
    """The least that any method could cost: one pass from memory to memory."""
    out = xp.empty_like(G)

    def copy() -> Array:
        if xp is np:
            np.copyto(out, G)
        else:
            out.data.copy_from_device_async(G.data, G.nbytes)
        return out

    return copy


def races(plan: Plan) -> Iterator[Race]:
    xp = resolve(plan.backend).xp
    for case in _cases(plan):
        G = skew_stack(case.entries // case.n**2, case.n, case.dtype, xp)
        yield Race(
            group=TITLE,
            case=f"{len(G):,} × {case.n}², {G.dtype}, η‖G‖ = {case.eta:g}",
            ours=partial(refimpl.cayley, G, case.eta, backend=plan.backend),
            peers=textbook_peers(G, case.eta, xp),
            # The textbook line's own error grows like eps·η‖G‖.
            tolerance=100 * case.eta * np.finfo(case.dtype).eps,
            target=_target(plan, case),
            floors={"copy": _copier(G, xp)},
            device=plan.device,
        )
