"""Midpoint.for_networks: its metric and its step against dense algebra, its control, and what it trains."""

import copy
import pickle

import numpy as np
import pytest

from numerics.gan import GAN
from refimpl import Midpoint, NonFiniteError
from refimpl._core.arrays import to_host
from refimpl.backend import resolve
from refimpl.optim.networks import control, curvature
from refimpl.optim.networks.layers import LayerMatrix, Layout
from refimpl.optim.networks.rotation import LARGEST_FORMED, Rotation

COUPLINGS = ("secant", "product", None)
ONE = Layout(1)


def small_gan(backend="numpy", dtype=np.float32, r1=0.0):
    return GAN((3, 12, 2), (2, 12, 1), squash=False, r1=r1, dtype=dtype, backend=backend)


def minibatch(model, seed):
    rng = np.random.default_rng(seed)
    return model.on(rng.normal([2, -1], 0.3, (32, 2)), rng.standard_normal((32, 3)))


def train(optimizer, model, x, seeds):
    for seed in seeds:
        batch = minibatch(model, seed)
        x = optimizer.step(x, batch.field, batch.coupling)
    return x


def for_model(model, *eta, **options):
    return Midpoint.for_networks(model.generator, model.discriminator, *eta, **options)


@pytest.mark.parametrize(("n", "r"), [(2, 2), (7, 3), (7, 7), (LARGEST_FORMED + 5, 4)])
@pytest.mark.parametrize("kind", ["random", "zero", "axes", "repeated"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_rotation_is_orthogonal_and_turns_its_columns_to_the_first_axes(n, r, kind, order, backend):
    xp = resolve(backend).xp
    rng = np.random.default_rng(n)
    columns = {
        "random": rng.standard_normal((n, r)),
        "zero": np.zeros((n, r)),
        "axes": np.eye(n, r),
        "repeated": np.ones((n, r)),
    }[kind]
    rotation = Rotation(xp.asarray(columns[None]), xp)
    Q = xp.eye(n, order=order)[None]
    rotation.apply(Q)
    assert np.allclose(np.tril(to_host(Q)[0].T @ columns, -1), 0, atol=1e-13)
    assert np.allclose(to_host(Q[:, :, :r]), to_host(rotation.directions), atol=1e-13)
    assert np.allclose(to_host(Q[0].T @ Q[0]), np.eye(n), atol=1e-13)
    rotation.apply(Q, transpose=True)
    assert np.allclose(to_host(Q)[0], np.eye(n), atol=1e-13)


@pytest.mark.parametrize("of_inputs", [True, False])
@pytest.mark.parametrize("transposed", [True, False])
def test_the_curvature_finds_the_gradients_leading_singular_vectors(of_inputs, transposed):
    rng = np.random.default_rng(0)
    left = np.linalg.qr(rng.standard_normal((9, 5)))[0]
    right = np.linalg.qr(rng.standard_normal((6, 5)))[0]
    singular_values = np.array([8, 4, 1, 0.5, 0.1])
    G = left * singular_values @ right.T
    F = np.append(7.0, G.T if transposed else G)[None]
    found = curvature.Curvature.first(curvature.Side(LayerMatrix(1, 9, 6, transposed), of_inputs, 2), F, np)
    for _ in range(80):
        found = found.renewed(F, np)
    expected = (left if of_inputs else right)[:, :2]
    assert np.allclose(abs(found.rotation.directions[0].T @ expected), np.eye(2), atol=1e-6)
    assert np.allclose(found.rotation.lengths[0], singular_values[:2] ** 2 / (singular_values**2).sum())


@pytest.mark.parametrize("by_differences", [False, True])
@pytest.mark.parametrize("eta", [0.1, 40.0, 1e6])
def test_one_product_is_the_exact_midpoint_step_of_one_plane(eta, by_differences):
    J = np.array([[0, 3.0], [-3, 0]])
    x = np.array([2.0, -0.5])
    optimizer = Midpoint.for_networks(ONE, ONE, eta, coupling="product", control=False)
    x_next = optimizer.step(x, J.dot, None if by_differences else lambda x, v: J @ v)
    taken = eta / control.WARM_UP
    M = np.diag(abs(J @ x) + 1e-8)
    assert np.allclose(x_next, x - taken * np.linalg.solve(M + taken / 2 * J, J @ x), rtol=1e-11)
    assert np.allclose(optimizer.average, (x + x_next) / 2)
    assert (optimizer.last.eta, optimizer.last.field_calls) == (pytest.approx(taken), 3 if by_differences else 1)


def test_the_secant_goes_half_a_step_beyond_the_latest_direction():
    optimizer = Midpoint.for_networks(ONE, ONE, 1.0, momentum=0, decay=0, control=False)
    x = optimizer.step(np.zeros(2), lambda x: np.array([2.0, 5.0]))
    # With no memory in Adam's scaling, d is the sign of the field: (1, 1), and then (1, −1).
    x_next = optimizer.step(x, lambda x: np.array([7.0, -3.0]))
    assert np.allclose((x - x_next) / optimizer.last.eta, [1, -2])


def test_with_no_curvature_and_no_coupling_it_is_adam():
    from refimpl.baselines import Adam

    model = small_gan(dtype=np.float64)
    ours = for_model(model, 0.01, rank=0, coupling=None, control=False)
    adam = Adam(0.01, betas=(0, 0.99))
    x = y = model.initial(0)
    for seed in range(25):
        x = train(ours, model, x, [seed])
        adam.eta = ours.last.eta
        y = train(adam, model, y, [seed])
    assert ours.last.eta == 0.01
    assert np.allclose(x, y, rtol=0, atol=1e-12)


def test_a_layer_takes_the_same_steps_in_either_order_of_memory():
    rng = np.random.default_rng(1)
    by_rows = Midpoint.for_networks(Layout(35, [LayerMatrix(0, 5, 7)]), ONE, rank=3, control=False)
    by_columns = Midpoint.for_networks(Layout(35, [LayerMatrix(0, 5, 7, True)]), ONE, rank=3, control=False)
    order = np.append(np.arange(35).reshape(5, 7).T, 35)
    x = y = np.zeros(36)
    for F in rng.standard_normal((25, 36)):
        x = by_rows.step(x, lambda x, F=F: F)
        y = by_columns.step(y, lambda x, F=F: F[order])
    assert np.allclose(x[order], y, rtol=0, atol=1e-8)


@pytest.mark.parametrize("coupling", COUPLINGS)
def test_the_control_holds_the_turn_and_the_move(coupling):
    def last_eta(coupling_strength):
        optimizer = Midpoint.for_networks(ONE, ONE, 100, coupling=coupling)
        J = coupling_strength * np.array([[0, 1], [-1, 0]])
        for _ in range(2 * control.WARM_UP):
            optimizer.step(np.zeros(2), lambda x: np.ones(2), lambda x, v: J @ v)
        return optimizer.last.eta

    # M = I here, so ω is the strength.
    assert last_eta(50) == pytest.approx(2 * control.TURN / 50)
    assert last_eta(0) == control.MOVE


@pytest.mark.parametrize("coupling", ["secant", "product"])
def test_high_ceilings_all_give_the_same_run(coupling):
    model = small_gan()
    ends = [train(for_model(model, eta, coupling=coupling), model, model.initial(0), range(45)) for eta in (0.1, 100)]
    assert (ends[0] == ends[1]).all()


@pytest.mark.parametrize(("coupling", "r1"), [("secant", 0.1), ("secant", 0), ("product", 0)])
def test_the_defaults_learn_a_gaussian(coupling, r1, backend):
    model = small_gan(backend, r1=r1)
    optimizer = for_model(model, coupling=coupling, backend=backend)
    train(optimizer, model, model.initial(0), range(900))
    samples = to_host(model.sample(optimizer.average, np.random.default_rng(0).standard_normal((2000, 3))))
    assert abs(samples.mean(axis=0) - [2, -1]).max() < 0.1
    # So small a discriminator sees the spread of 0.3 only roughly.
    assert abs(samples.std(axis=0) - 0.3).max() < 0.2


@pytest.mark.parametrize("coupling", COUPLINGS)
def test_a_stack_steps_like_its_problems_alone(coupling, backend):
    model = GAN((3, 110, 2), (2, 12, 1), squash=False, dtype=np.float64, backend=backend)
    xp = model.backend.xp
    rng = np.random.default_rng(0)
    etas = [1e-3, 1.0]
    together = for_model(model, etas, coupling=coupling, rank=2, backend=backend)
    apart = [for_model(model, eta, coupling=coupling, rank=2, backend=backend) for eta in etas]
    x = xp.stack([model.initial(0), model.initial(1)])
    rows = list(x)
    for _ in range(22):
        real, noise = rng.standard_normal((2, 16, 2)), rng.standard_normal((2, 16, 3))
        batch = model.on(real, noise)
        x = together.step(x, batch.field, batch.coupling)
        for i, optimizer in enumerate(apart):
            batch = model.on(real[i], noise[i])
            rows[i] = optimizer.step(rows[i], batch.field, batch.coupling)
    assert np.allclose(to_host(x), to_host(xp.stack(rows)), rtol=0, atol=1e-6)


@pytest.mark.parametrize("coupling", COUPLINGS)
@pytest.mark.parametrize("steps", [0, 1, 10, 23])
def test_it_resumes_exactly(coupling, steps, tmp_path):
    model = small_gan()
    optimizer = for_model(model, coupling=coupling)
    x = train(optimizer, model, model.initial(0), range(steps))
    np.savez(tmp_path / "state.npz", **optimizer.state())
    restored = for_model(model, coupling=coupling)
    restored.restore(np.load(tmp_path / "state.npz"))
    others = [restored, copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer))]
    expected = train(optimizer, model, x, range(100, 120))
    for other in others:
        assert (train(other, model, x, range(100, 120)) == expected).all()
        assert (other.average == optimizer.average).all()


def test_a_state_of_other_networks_or_options_is_refused():
    model = small_gan()
    state = for_model(model).state()
    with pytest.raises(ValueError, match="coupling was secant and is now product"):
        for_model(model, coupling="product").restore(state)
    with pytest.raises(ValueError, match="sizes was"):
        Midpoint.for_networks(model.discriminator, model.generator).restore(state)


@pytest.mark.parametrize("fault", ["field", "square", "product"])
def test_a_failed_step_leaves_no_trace(fault):
    model = small_gan()
    optimizer = for_model(model, coupling="product")
    x = train(optimizer, model, model.initial(0), range(10))  # The next step renews the curvature.
    untouched = copy.deepcopy(optimizer)
    batch = minibatch(model, 99)
    field = {"field": lambda x: x * np.nan, "square": lambda x: np.full_like(x, 1e19)}.get(fault, batch.field)
    with pytest.raises(NonFiniteError, match=fault):
        optimizer.step(x, field, lambda x, v: v * np.nan)
    assert (train(optimizer, model, x, range(3)) == train(untouched, model, x, range(3))).all()


@pytest.mark.parametrize("coupling", COUPLINGS)
@pytest.mark.parametrize("with_product", [True, False])
def test_a_zero_field_or_a_zero_ceiling_moves_nothing(coupling, with_product):
    model = small_gan()
    batch = minibatch(model, 0)
    product = batch.coupling if with_product else None
    start = model.initial(0)
    for eta, field in ((0, batch.field), (1, np.zeros_like)):
        optimizer = for_model(model, eta, coupling=coupling)
        for _ in range(22):
            assert (optimizer.step(start, field, product) == start).all()


def test_bad_input_is_named():
    model = small_gan()
    batch = minibatch(model, 0)
    with pytest.raises(TypeError, match=r"first must be a network .* not int"):
        Midpoint.for_networks(model.first, model.discriminator)
    with pytest.raises(ValueError, match="outside the 5 parameters of second"):
        Midpoint.for_networks(ONE, Layout(5, [LayerMatrix(0, 2, 3)]))
    with pytest.raises(ValueError, match="coupling must be"):
        for_model(model, coupling="both")
    with pytest.raises(ValueError, match="takes no momentum"):
        for_model(model, coupling="product", momentum=0.5)
    with pytest.raises(ValueError, match="x has 3 parameters"):
        for_model(model).step(np.ones(3), np.zeros_like)
    with pytest.raises(TypeError, match="no use for outputs="):
        for_model(model).step(model.initial(0), batch.field, outputs=batch.outputs)
