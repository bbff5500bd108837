"""The kit on linear steps: right ones pass, and each planted mistake is named."""

import candidates
import numpy as np
import pytest
from candidates import RIGHT, in_precision, textbook, transform, two_player

import refimpl
from refimpl import testing
from refimpl._core.arrays import to_host
from refimpl.testing.precision import PRECISIONS

SEEDS = range(3)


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


@pytest.mark.parametrize(("dtype", "atol"), [("float64", 1e-8), ("float32", 1e-6)])
def test_an_absolute_tolerance_is_named_and_can_be_declared(dtype, atol):
    for step in (candidates.broyden(atol), candidates.gmres_to(atol)):
        report = testing.check_step(step, dtype=dtype, sizes=(1, 8), eta_range=(0, 10))
        assert report.mistakes == ("absolute_tolerance",)
        suggested = float(report.diagnosis.rpartition("atol=")[2].rstrip("."))
        assert atol / 11 < suggested < atol * 11
        testing.assert_step(step, dtype=dtype, sizes=(1, 8), eta_range=(0, 10), atol=atol)
    testing.assert_step(candidates.gmres_to(atol), dtype=dtype, sizes=(1, 8), atol=atol)
    assert not testing.check_step(candidates.gmres_to(1e3 * atol), dtype=dtype, sizes=(1, 8), atol=atol).passed


def test_a_declared_rtol_does_not_turn_an_absolute_tolerance_into_explicit_euler():
    report = testing.check_step(candidates.broyden(1e-8), rtol=3e-3, sizes=(1, 8), eta_range=(0, 10))
    assert report.mistakes == ("absolute_tolerance",)


@pytest.mark.parametrize("atol", [1e-10, 1e-3])
def test_a_wrong_formula_is_named_through_an_absolute_tolerance(atol):
    implicit_euler = two_player(candidates.gmres_to(atol, weight=1))
    assert testing.check_bilinear_step(implicit_euler).mistakes == ("implicit_euler",)
    solver = candidates.gmres_to(atol)
    assert testing.check_step(lambda G, c, x, eta: solver(G, 0 * c, x, eta), sizes=(1, 8)).mistakes == ("c_dropped",)


@pytest.mark.parametrize("built_in", [1, 0.37, -2])
def test_a_map_that_ignores_eta_is_named(built_in):
    report = testing.check_cayley(lambda G, eta: candidates.cayley(G, built_in))
    assert report.mistakes == ("step_size",)
    assert f"eta is ignored: it takes the step for eta = {built_in:g}," in report.diagnosis


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_library_passes_its_own_checks(backend, dtype):
    def step(G, c, x, eta):
        return to_host(refimpl.step(refimpl.Game(G, c), x, eta, backend=backend).x)

    def cayley(G, eta):
        return to_host(refimpl.cayley(G, eta, backend=backend))

    options = {"dtype": dtype}
    for report in (testing.assert_step(step, **options), testing.assert_cayley(cayley, **options)):
        assert report.norm_preserved_up_to == report.rows[-1].stiffness >= 1e8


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
