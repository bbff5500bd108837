"""Other libraries' implementations under the conformance kit, each behind the line or two that make it a candidate."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import diffrax
import jax
import numpy as np
import scipy.signal
import torch
from lycoris.functional.diag_oft import get_r
from peft.tuners.boft.layer import BOFTLayer
from peft.tuners.oft.layer import OFTRotationModule

from refimpl import testing
from refimpl._core.arrays import Array
from validation import storage
from validation.machine import versions
from validation.tables import plain

# The docs show every function below except main, so the adapters are the only others.


def scipy_discretization(A: Array, B: Array, dt: float) -> Any:
    return scipy.signal.cont2discrete((A, B, B.T, B.T @ B), dt, method="bilinear")[:2]


def peft_boft(Q: torch.Tensor) -> torch.Tensor:
    return BOFTLayer.cayley_batch(None, Q.flatten(0, -3)).view_as(Q)


def peft_oft(Q: torch.Tensor, neumann: bool) -> torch.Tensor:
    upper = Q[*np.triu_indices(len(Q), 1)]
    return OFTRotationModule(1, len(upper), len(Q), len(Q))._cayley_batch(upper[None], len(Q), neumann)[0]


def torch_parametrization(Q: torch.Tensor) -> torch.Tensor:
    layer = torch.nn.Linear(len(Q), len(Q), bias=False, dtype=Q.dtype)
    torch.nn.utils.parametrizations.orthogonal(layer, orthogonal_map="cayley", use_trivialization=False)
    layer.parametrizations.weight.original.data = Q.tril()
    return layer.weight


def diffrax_step(solver: Any, G: jax.Array, c: jax.Array, x: jax.Array, eta: float) -> jax.Array:
    return diffrax.diffeqsolve(diffrax.ODETerm(lambda t, y, _: -G @ y - c), solver, 0, eta, eta, x).ys[0]


def diffrax_midpoint(solver: Any, G: jax.Array, c: jax.Array, x: jax.Array, eta: float) -> jax.Array:
    return 2 * diffrax_step(solver, G, c, x, eta / 2) - x


def jax_step(G: jax.Array, c: jax.Array, x: jax.Array, eta: float) -> jax.Array:
    return 2 * jax.numpy.linalg.solve(jax.numpy.eye(len(G), dtype=G.dtype) + eta / 2 * G, x - eta / 2 * c) - x


@dataclass(frozen=True)
class Port:
    """An implementation, the check that it gets, and the mistakes that the kit is known to find in it."""

    name: str
    check: Callable[..., testing.Report]
    candidate: Callable[..., Any]
    options: testing.Options = field(default_factory=testing.Options)
    dtypes: tuple[str, ...] = ("float64", "float32")
    mistakes: tuple[str, ...] = ()


TORCH = testing.Options(array="torch")
TORCH_BATCHES = testing.Options(array="torch", batched=True)
JAX = testing.Options(array="jax")

DIFFRAX_TOLERANCE = 1e-8
# diffrax compiles for each size, which takes seconds, so it gets one size.
DIFFRAX = testing.Options(array="jax", sizes=9)
# Longer steps do not count at this tolerance, and diffrax would log each one that it gives up on.
ITERATIVE_DIFFRAX = testing.Options(
    array="jax", sizes=9, eta_range=(0, 1e6), rtol=DIFFRAX_TOLERANCE, atol=DIFFRAX_TOLERANCE
)
IMPLICIT_EULER = diffrax.ImplicitEuler(root_finder=diffrax.VeryChord(rtol=DIFFRAX_TOLERANCE, atol=DIFFRAX_TOLERANCE))

PORTS = (
    Port("SciPy cont2discrete, bilinear", testing.check_discretization, scipy_discretization),
    Port("PyTorch orthogonal, cayley", testing.check_cayley_map, torch_parametrization, TORCH),
    Port("PEFT BOFT", testing.check_cayley_map, peft_boft, TORCH_BATCHES, ("float64", "float32", "bfloat16")),
    Port("PEFT OFT, exact branch", testing.check_cayley_map, partial(peft_oft, neumann=False), TORCH),
    Port(
        "PEFT OFT, default branch",
        testing.check_cayley_map,
        partial(peft_oft, neumann=True),
        TORCH,
        ("float32", "bfloat16"),
        mistakes=("truncated_series",),
    ),
    # It inverts in float32 whatever it is given, and raises on float64.
    Port("LyCORIS get_r", testing.check_cayley_map, get_r, TORCH_BATCHES, ("float32", "bfloat16")),
    Port(
        "diffrax ImplicitEuler, as a midpoint step",
        testing.check_step,
        jax.jit(partial(diffrax_midpoint, IMPLICIT_EULER)),
        ITERATIVE_DIFFRAX,
        ("float64",),
    ),
    Port(
        "diffrax ImplicitEuler",
        testing.check_step,
        jax.jit(partial(diffrax_step, IMPLICIT_EULER)),
        ITERATIVE_DIFFRAX,
        ("float64",),
        mistakes=("implicit_euler",),
    ),
    Port(
        "diffrax Midpoint",
        testing.check_step,
        jax.jit(partial(diffrax_step, diffrax.Midpoint())),
        DIFFRAX,
        ("float64",),
        mistakes=("truncated_series",),
    ),
    Port("JAX port", testing.check_step, jax.jit(jax_step), JAX),
    Port("JAX port, gradients", testing.check_step_gradients, jax.jit(jax_step), JAX),
)

HEADING = ["implementation", "dtype", "built-in η", "verdict", "right up to η‖G‖", "norm kept up to", "mistakes"]


def main(out: Path) -> int:
    """Check every port and record the table. This fails if a library no longer behaves as the docs say."""
    rows = [HEADING]
    surprises = []
    for port in PORTS:
        for dtype in port.dtypes:
            report = port.check(port.candidate, dtype=dtype, **port.options)
            numbers = (report.eta, report.right_up_to, report.norm_preserved_up_to)
            eta, *levels = ("–" if number is None else f"{number:g}" for number in numbers)
            verdict = "pass" if report.passed else "FAIL"
            rows.append([port.name, dtype, eta, verdict, *levels, ", ".join(report.mistakes)])
            if report.mistakes != port.mistakes:
                surprises.append(f"{port.name} does not behave as the docs say.\n{report}")

    print(plain(rows), *surprises, sep="\n\n")
    others = {name: metadata.version(name) for name in ("lycoris-lora", "diffrax")}
    storage.save(out / "ports.json", {"versions": versions() | others, "rows": rows})
    return 1 if surprises else 0
