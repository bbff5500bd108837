"""Other libraries' implementations, each behind the few lines that make it a candidate for the kit."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.signal
import torch
from peft.tuners.oft.layer import OFTRotationModule

from refimpl import testing

from . import storage
from .machine import versions
from .tables import plain


def scipy_bilinear(G: Any, c: Any, x: Any, eta: float) -> Any:
    system = (-G, -c[:, None], np.zeros((1, len(G)), G.dtype), np.zeros((1, 1), G.dtype))
    Ad, Bd, *_ = scipy.signal.cont2discrete(system, eta, method="bilinear")
    return Ad @ x + Bd[:, 0]


def torch_parametrization(G: Any, eta: float) -> Any:
    weight = torch.tensor(-eta * G).tril()
    layer = torch.nn.Linear(len(G), len(G), bias=False, dtype=weight.dtype)
    torch.nn.utils.parametrizations.orthogonal(layer, orthogonal_map="cayley", use_trivialization=False)
    layer.parametrizations.weight.original.data = weight
    return layer.weight.detach()


def peft_oft(G: Any, eta: float, neumann: bool) -> Any:
    upper = torch.tensor(eta / 2 * G[np.triu_indices(len(G), 1)])
    module = OFTRotationModule(1, len(upper), len(G), len(G))
    return module._cayley_batch(upper[None], len(G), use_cayley_neumann=neumann)[0]


def jax_step(G: Any, c: Any, x: Any, eta: float) -> Any:
    shifted = jax.numpy.eye(len(G), dtype=G.dtype) + eta / 2 * G
    return 2 * jax.numpy.linalg.solve(shifted, x - eta / 2 * c) - x


def jax_gradients(G: Any, c: Any, x: Any, eta: float, cotangent: Any) -> Any:
    return jax.vjp(jax_step, G, c, x, eta)[1](cotangent)


PORTS: dict[str, tuple[testing.Check, Callable[..., Any], set[str]]] = {
    # The check, the adapter, and what the kit is known to find in it.
    "SciPy cont2discrete, bilinear": (testing.check_step, scipy_bilinear, set()),
    "PyTorch orthogonal, cayley": (testing.check_cayley, torch_parametrization, set()),
    "PEFT OFT, exact branch": (testing.check_cayley, partial(peft_oft, neumann=False), set()),
    "PEFT OFT, default branch": (
        testing.check_cayley,
        partial(peft_oft, neumann=True),
        {"truncated_series", "reversed_sign"},
    ),
    "JAX port": (testing.check_step, jax.jit(jax_step), set()),
    "JAX port, gradients": (testing.check_step_gradients, jax.jit(jax_gradients), set()),
}


def main(out: Path) -> int:
    """Fails if a library no longer behaves as the docs say."""
    jax.config.update("jax_enable_x64", True)
    rows, as_documented = (
        [["implementation", "dtype", "verdict", "right up to η‖G‖", "norm kept up to", "diagnosis"]],
        True,
    )
    for name, (check, adapter, known) in PORTS.items():
        for dtype in ("float64", "float32"):
            report = check(adapter, dtype=dtype)
            levels = (
                "–" if level is None else f"{level:g}" for level in (report.right_up_to, report.norm_preserved_up_to)
            )
            rows.append([name, dtype, "pass" if report.passed else "FAIL", *levels, report.diagnosis])
            as_documented &= set(report.mistakes) == known
    print(plain(rows))
    storage.save(out / "ports.json", {"versions": versions(), "rows": rows})
    return int(not as_documented)
