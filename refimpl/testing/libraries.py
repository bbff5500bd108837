"""The array libraries whose arrays a candidate may get. PyTorch and JAX are imported only when they are asked for."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from refimpl._core.arrays import Array, to_host
from refimpl.testing.precision import Precision

Candidate = Callable[..., Any]


def to_numpy(value: Any) -> Array:
    """An array of any library, on any device, as NumPy's. bfloat16 becomes float32, which holds it exactly."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.dtype == torch.bfloat16:
            value = value.float()
        array: Array = value.numpy(force=True)
        return array
    array = np.asarray(to_host(value))
    return array.astype(np.float32) if array.dtype.type.__name__ == "bfloat16" else array


class Library:
    """NumPy, and what the other libraries do differently."""

    def __init__(self, precision: Precision) -> None:
        self.precision = precision

    def settings(self) -> AbstractContextManager[object]:
        """What must hold while the candidate runs."""
        return nullcontext()

    def array(self, values: Array) -> Any:
        """A copy that the candidate may keep or change."""
        return values.copy()

    def differentiable(self, number: float) -> Any:
        """A number in the form in which the library can differentiate with respect to it."""
        return number

    def finished(self, returned: object) -> object:
        """What a candidate returned, once it has been computed."""
        return returned

    def was_changed(self, given: Any, values: Array) -> bool:
        return to_numpy(given).tobytes() != values.tobytes()

    def gradients(self, fn: Candidate, arguments: Sequence[Any], cotangent: Any) -> Sequence[Any]:
        """The gradients of ⟨cotangent, fn(*arguments)⟩."""
        raise TypeError(
            "the candidate takes no cotangent, and NumPy cannot differentiate it. Pass array='torch' or array='jax'"
        )

    def _dtype_name(self, values: Array) -> str:
        # There are no complex 16-bit formats to compute in, so complex values stay as they are stored.
        return values.dtype.name if np.iscomplexobj(values) else self.precision.name


class Torch(Library):
    def __init__(self, precision: Precision) -> None:
        super().__init__(precision)
        self._torch = _imported("torch")

    def array(self, values: Array) -> Any:
        return self._torch.tensor(values, dtype=getattr(self._torch, self._dtype_name(values)))

    def differentiable(self, number: float) -> Any:
        return self.array(np.array(number))

    def gradients(self, fn: Candidate, arguments: Sequence[Any], cotangent: Any) -> Sequence[Any]:
        leaves = [argument.requires_grad_() for argument in arguments]
        with self._torch.enable_grad():
            result = fn(*leaves)
        # An argument that the graph does not reach gets a gradient of zero, as it would in training.
        return tuple(self._torch.autograd.grad(result, leaves, cotangent, materialize_grads=True))


class Jax(Library):
    def __init__(self, precision: Precision) -> None:
        super().__init__(precision)
        self._jax = _imported("jax")

    def settings(self) -> AbstractContextManager[object]:
        """Unless it is told otherwise, JAX rounds float64 to float32 in silence."""
        if self.precision.name != "float64":
            return nullcontext()
        context: AbstractContextManager[object] = self._jax.enable_x64(True)
        return context

    def array(self, values: Array) -> Any:
        return self._jax.numpy.array(values, self._dtype_name(values))

    def differentiable(self, number: float) -> Any:
        return self.array(np.array(number))

    def finished(self, returned: object) -> object:
        """JAX computes in the background, so a candidate's error may be raised only here."""
        return self._jax.block_until_ready(returned)

    def was_changed(self, given: Any, values: Array) -> bool:
        """Its arrays cannot be changed. They may have been donated, and then cannot be read."""
        return False

    def gradients(self, fn: Candidate, arguments: Sequence[Any], cotangent: Any) -> Sequence[Any]:
        result, pull_back = self._jax.vjp(fn, *arguments)
        return tuple(pull_back(cotangent.astype(result.dtype)))


LIBRARIES: dict[str, type[Library]] = {"numpy": Library, "torch": Torch, "jax": Jax}


def library_named(name: str, precision: Precision) -> Library:
    if name not in LIBRARIES:
        raise ValueError(f"array must be one of {', '.join(map(repr, LIBRARIES))}, not {name!r}.")
    return LIBRARIES[name](precision)


def _imported(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"array={name!r} needs {name}. Install it with: pip install {name}") from error
