"""Muon and SOAP, against their definitions written out with dense algebra."""

import numpy as np
import pytest

pytest.importorskip("matplotlib", reason="the validation extra is not installed")

from refimpl.optim.networks.layers import LayerMatrix
from validation.experiments.matrix_rivals import MUON_SIZE, SOAP, SOAP_PERIOD, Muon


@pytest.mark.parametrize("shape", [(4, 7), (7, 4)])
def test_muon_keeps_the_singular_vectors_and_evens_out_their_values(shape):
    gradient = np.random.default_rng(0).standard_normal((shape[0] + 1, shape[1]))
    optimizer = Muon(1.0, [LayerMatrix(0, *gradient.shape)], betas=(0.5, 0.99))
    direction = -optimizer.step(np.zeros(gradient.size), lambda x: gradient.ravel()).reshape(gradient.shape)
    U, _, Vt = np.linalg.svd(gradient[:-1], full_matrices=False)
    values = U.T @ direction[:-1] @ Vt.T / (MUON_SIZE * 7**0.5)
    assert np.allclose(values, np.diag(values.diagonal()))
    assert abs(values.diagonal() - 0.93).max() < 0.28
    assert np.allclose(direction[-1], np.sign(gradient[-1]))


@pytest.mark.parametrize("one_sided", [False, True])
def test_soap_is_adam_in_the_singular_vectors_of_the_first_gradient(one_sided):
    first, second = np.random.default_rng(0).standard_normal((2, 4, 4))
    optimizer = SOAP(1.0, [LayerMatrix(0, 4, 4)], betas=(0.5, 0.99), one_sided=one_sided)
    x = optimizer.step(np.zeros(16), lambda x: first.ravel())
    x = optimizer.step(x, lambda x: second.ravel())
    U, _, Vt = np.linalg.svd(first)
    if one_sided:
        Vt = np.eye(4)
    assert np.allclose(-x.reshape(4, 4), U @ np.sign(U.T @ second @ Vt.T) @ Vt, atol=1e-5)


def test_soap_follows_a_change_of_basis():
    """Its steps turn with the gradients, through every renewal of its bases. Adam's would not."""
    rng = np.random.default_rng(1)
    left, right = np.linalg.qr(rng.standard_normal((2, 4, 4)))[0]
    plain, turned = (SOAP(0.1, [LayerMatrix(0, 4, 4)], betas=(0.5, 0.99)) for _ in range(2))
    x = y = np.zeros(16)
    for gradient in rng.standard_normal((3 * SOAP_PERIOD, 4, 4)):
        x = plain.step(x, lambda x, G=gradient: G.ravel())
        y = turned.step(y, lambda x, G=gradient: (left @ G @ right).ravel())
    assert np.allclose(left @ x.reshape(4, 4) @ right, y.reshape(4, 4))
