import json

import candidates
import numpy as np
import pytest
from candidates import RIGHT, eye, textbook, transform, two_player, with_16_bit_storage
from helpers import J

import refimpl
from refimpl import testing
from refimpl._core.arrays import to_host
from refimpl.testing.corpus import corpus
from refimpl.testing.nonlinear import field, jacobian
from refimpl.testing.precision import PRECISIONS

SEEDS = (0, 1, 2)


def in_precision(step, dtype):
    return with_16_bit_storage(step, PRECISIONS[dtype]) if dtype.endswith("16") else step


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("step", RIGHT)
def test_no_false_alarm(step, dtype):
    step = in_precision(step, dtype)
    for seed in SEEDS:
        assert testing.assert_step(step, dtype=dtype, seed=seed).diagnosis == ""
    testing.assert_bilinear_step(two_player(step), dtype=dtype)
    testing.assert_cayley(transform(step), dtype=dtype, sizes=(1, 8))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_arithmetic_wholly_in_16_bits_passes(dtype):
    for seed in SEEDS:
        assert testing.check_step(candidates.eliminating_in(PRECISIONS[dtype]), dtype=dtype, seed=seed).passed


MISTAKES = [
    pytest.param(step, found, dtype, id=f"{name}-{dtype}")
    for table, dtypes in (
        (candidates.WRONG, PRECISIONS),
        (candidates.SUBTLE, ["float64", "float32"]),
        (candidates.FLOAT64_ONLY, ["float64"]),
    )
    for name, (step, found) in table.items()
    for dtype in dtypes
]


@pytest.mark.parametrize(("step", "found", "dtype"), MISTAKES)
def test_each_planted_mistake_is_named(step, found, dtype):
    step = step if found in ("mutated_input", "type") else in_precision(step, dtype)
    for seed in SEEDS:
        report = testing.check_step(step, dtype=dtype, seed=seed)
        assert (report.passed, " ".join(report.mistakes)) == (False, found)


@pytest.mark.parametrize("name", ["transposed", "no half", "exponential", "neumann", "gain", "implicit"])
def test_the_same_mistakes_are_named_in_a_transform_and_for_two_players(name):
    step, found = candidates.WRONG[name]
    assert testing.check_cayley(transform(step), sizes=(1, 8)).mistakes == (found,)
    assert testing.check_bilinear_step(two_player(step)).mistakes == (found,)


def test_mistakes_of_two_players():
    right = two_player(textbook)

    def alternating(A, a, b, u, v, eta):
        u = u - eta * (A @ v + a)
        return u, v + eta * (A.T @ u + b)

    both_descend = two_player(lambda G, *rest: textbook(np.triu(G) - np.tril(G), *rest))
    assert "b enters as +b" in testing.check_bilinear_step(lambda A, a, b, *rest: right(A, a, -b, *rest)).diagnosis
    assert testing.check_bilinear_step(alternating).mistakes == ("alternating",)
    assert testing.check_bilinear_step(both_descend).mistakes[0] == "same_direction"
    report = testing.check_bilinear_step(lambda A, *rest: right(A + 0 * A.T, *rest) if A.size > 3 else right(A, *rest))
    assert report.mistakes == ("raised",)
    assert "players of unequal size" in report.diagnosis


def test_a_product_with_the_explicit_inverse_is_right_only_up_to_a_point():
    report = testing.check_step(candidates.by_product_with_the_inverse)
    assert report.mistakes == ("unstable",)
    assert report.right_up_to >= 1e4


def test_an_iterative_solver_declares_its_tolerance_and_range():
    assert testing.check_step(candidates.krylov(1e-7), rtol=1e-7).passed
    assert testing.check_step(candidates.fixed_point(500, 1e-8), rtol=1e-8, eta_range=(0, 1.5)).passed
    assert not testing.check_step(candidates.fixed_point(500, 1e-8), rtol=1e-8).passed
    assert not testing.check_step(candidates.krylov(1e-4), rtol=1e-8).passed
    for scope in ({"eta_range": (1e14, 1e15)}, {"rtol": 0.5}, {"dtype": int}):
        with pytest.raises(ValueError, match=next(iter(scope))):
            testing.check_step(textbook, **scope)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_library_passes_its_own_checks(backend, dtype):
    def step(G, c, x, eta):
        return to_host(refimpl.step(refimpl.Game(G, c), x, eta, backend=backend).x)

    def cayley(G, eta):
        return to_host(refimpl.cayley(G, eta, backend=backend))

    for report in (testing.assert_step(step, dtype=dtype), testing.assert_cayley(cayley, dtype=dtype)):
        assert report.norm_preserved_up_to == report.rows[-1].stiffness >= 1e8


def test_the_report():
    assert 100 <= testing.check_step(textbook).norm_preserved_up_to <= 1e6
    with pytest.raises(AssertionError, match="Reversed sign") as raised:
        testing.assert_cayley(transform(candidates.WRONG["transposed"][0]), sizes=(1, 4))
    report, scope = raised.value.report, {"candidate": refimpl.cayley}
    exec(report.smallest_failure, scope)
    assert scope["G"].tolist() == J.tolist()
    np.testing.assert_allclose(scope["result"], scope["expected"], atol=1e-15)
    assert json.loads(testing.check_step(candidates.raises).to_json())["rows"][0]["error"] is None
    assert len(str(report).splitlines()) < 35


def test_the_corpus_is_the_same_on_every_machine():
    assert [case.id for case in corpus("step", PRECISIONS["float64"], 0)][100::60] == [
        "100-89f2bbf1",
        "160-a875ca7d",
        "220-22653e66",
    ]


def caching(is_same):
    def make(eta):
        kept = []

        def stepper(A, a, b, u, v):
            if not kept or not is_same(A, kept[0]):
                kept[:] = [A]
            return two_player(textbook)(kept[0], a, b, u, v, eta)

        return stepper

    return make


def keeps_its_own_state(eta):
    state = []

    def stepper(A, a, b, u, v):
        state[:] = two_player(textbook)(A, a, b, *(state or (u, v)), eta)
        return state

    return stepper


def adds_to_its_warm_start(eta):
    changes = []

    def stepper(A, a, b, u, v):
        following = two_player(textbook)(A, a, b, u, v, eta)
        changes.append(following[0] - u)
        return u + sum(changes), following[1]

    return stepper


@pytest.mark.parametrize("seed", SEEDS)
def test_trajectories_show_stale_state(seed):
    for make in (caching(np.array_equal), keeps_its_own_state):
        testing.assert_trajectory(make, seed=seed)
    for make in (
        caching(lambda A, B: True),
        caching(lambda A, B: np.allclose(A, B, atol=0.05)),
        adds_to_its_warm_start,
    ):
        report = testing.check_trajectory(make, seed=seed)
        assert report.mistakes == ("stale_state",)
    scope = {"candidate": keeps_its_own_state}
    exec(report.smallest_failure, scope)
    np.testing.assert_allclose(scope["result"], scope["expected"], atol=1e-15)


def midpoint(**options):
    def step(G, c, B, x, eta):
        optimizer = refimpl.Midpoint(eta, control=False, rtol=1e-14 if x.dtype == float else 1e-6, **options)
        return optimizer.step(x, lambda x: field(G, c, B, x), lambda x, v: jacobian(G, B, x) @ v)

    return step


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_nonlinear_steps(dtype):
    def with_jacobian(model):
        return lambda G, c, B, x, eta: x - eta * np.linalg.solve(eye(G) + eta / 2 * model(G, B, x), field(G, c, B, x))

    for step in (midpoint(), with_jacobian(jacobian)):
        testing.assert_linearly_implicit_step(step, dtype=dtype)
    testing.assert_nonlinear_step(midpoint(newton=True), dtype=dtype)
    assert testing.check_nonlinear_step(midpoint(), dtype=dtype).mistakes == ("other_step",)
    for step, found in [
        (midpoint(newton=True), "other_step"),
        (with_jacobian(lambda G, B, x: G), "partial_jacobian"),
        (with_jacobian(lambda G, B, x: 2 * jacobian(G, B, x)), "implicit_euler"),
    ]:
        assert testing.check_linearly_implicit_step(step, dtype=dtype).mistakes == (found,)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_gradients(dtype):
    anp = pytest.importorskip("autograd.numpy", reason="autograd gives the candidate its gradients")
    from autograd import grad

    def of_step(G, c, x, eta, w):
        return grad(
            lambda G, c, x, eta: w @ anp.linalg.solve(eye(G) + eta / 2 * G, x - eta / 2 * G @ x - eta * c), (0, 1, 2, 3)
        )(G, c, x, eta)

    def of_cayley(G, eta, W):
        return grad(lambda G, eta: anp.sum(W * (2 * anp.linalg.inv(eye(G) + eta / 2 * G) - eye(G))), (0, 1))(G, eta)

    testing.assert_step_gradients(of_step, dtype=dtype)
    testing.assert_step_gradients(lambda *case: (None, None, of_step(*case)[2], None), dtype=dtype)
    testing.assert_cayley_gradients(of_cayley, dtype=dtype)
    report = testing.check_cayley_gradients(lambda *case: (of_cayley(*case)[0].T, of_cayley(*case)[1]), dtype=dtype)
    assert report.diagnosis == "The gradient in G is wrong: it is of reversed sign."
    assert testing.check_step_gradients(lambda *case: (*of_step(*case)[:3], 0.0), dtype=dtype).mistakes == (
        "gradient_eta",
    )
    assert not testing.check_step_gradients(lambda *case: (None,) * 4, dtype=dtype).passed
