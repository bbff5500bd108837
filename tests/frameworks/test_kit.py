"""The conformance kit passes both adapters, in values and in gradients."""

import pytest

import numerics.jax
import numerics.torch
from refimpl import testing

ADAPTERS = {"torch": numerics.torch, "jax": numerics.jax}
SIZES = {"torch": {}, "jax": {"sizes": 5}}
"""JAX compiles anew for every shape, so it gets one size."""

PRECISIONS = [("torch", "float32"), ("torch", "float64"), ("jax", "float32")]


@pytest.mark.parametrize(("array", "dtype"), PRECISIONS)
@pytest.mark.parametrize("name", ["cayley", "step", "bilinear_step"])
def test_values(array, name, dtype):
    check = getattr(testing, f"assert_{name}")
    assert check(getattr(ADAPTERS[array], name), array=array, dtype=dtype, batched=True, **SIZES[array]).passed


@pytest.mark.parametrize(("array", "dtype"), PRECISIONS)
@pytest.mark.parametrize("name", ["cayley", "step"])
def test_gradients(array, name, dtype):
    check = getattr(testing, f"assert_{name}_gradients")
    assert check(getattr(ADAPTERS[array], name), array=array, dtype=dtype, **SIZES[array]).passed


def test_jax_in_float64():
    assert testing.assert_cayley(numerics.jax.cayley, array="jax", sizes=5).passed
    assert testing.assert_step(numerics.jax.step, array="jax", sizes=5).passed


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(dtype):
    assert testing.assert_cayley(numerics.torch.cayley, array="torch", dtype=dtype).passed
