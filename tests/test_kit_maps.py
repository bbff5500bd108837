"""The kit on maps: a convention of their own, batches, and the complex, rectangular and damped shapes."""

import numpy as np
import pytest
import scipy.linalg as sl
import scipy.signal
from candidates import bilinear_rule, cayley, eye, in_precision, series, stiefel, textbook, two_player

from refimpl import testing

SMALL = {"sizes": (2, 6), "eta_range": (0.01, 10)}
TINY = {"sizes": (2, 6), "eta_range": (0.4, 3)}


@pytest.mark.parametrize(("eta", "dtype"), [(2, "float64"), (-4, "bfloat16"), (0.3, "float32"), (-1 / 7, "float64")])
def test_the_sign_and_the_scale_of_a_map_are_found(eta, dtype):
    fn = in_precision(lambda Q: cayley(Q, eta), dtype)
    report = testing.assert_cayley_map(fn, dtype=dtype, **TINY)
    assert report.eta == pytest.approx(eta, rel=1e-14)
    assert testing.assert_cayley_map(fn, eta=eta, dtype=dtype, **TINY).eta == eta


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize(
    ("fn", "eta", "found"),
    [
        (lambda Q: series(Q, -2), -2, "truncated_series"),
        (sl.expm, -1, "exponential"),
        (lambda Q: -cayley(Q, 2), 2, "negated"),
        (eye, None, "no_step"),
    ],
)
def test_a_wrong_map_is_judged_under_its_own_convention(fn, eta, found, dtype):
    report = testing.check_cayley_map(in_precision(fn, dtype), dtype=dtype, **TINY)
    assert (report.eta, report.mistakes) == (eta, (found,))


def test_fitting_eta_does_not_hide_a_wrong_formula():
    # Within this range and tolerance, exp(2Q) is nearly cayley(Q, −2.2).
    options = {"eta_range": (0.42, 1.26), "sizes": 4, "atol": 1.2e-3}
    with pytest.raises(testing.InconclusiveError, match="exponential"):
        testing.check_cayley_map(in_precision(lambda Q: sl.expm(2 * Q), "float16"), dtype="float16", **options)
    assert testing.check_cayley_map(lambda Q: sl.expm(2 * Q), **options).mistakes == ("exponential",)
    testing.assert_cayley_map(lambda Q: cayley(Q, -2), **options)


def test_a_declared_convention_is_held_to():
    assert testing.check_cayley_map(lambda Q: cayley(Q, -2), eta=2, **TINY).mistakes == ("reversed_sign",)
    with pytest.raises(ValueError, match="eta must be finite and not zero"):
        testing.check_cayley_map(eye, eta=0)


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize(
    ("check", "fn"),
    [
        (testing.assert_unitary_cayley, cayley),
        (testing.assert_stiefel_cayley, stiefel),
        (testing.assert_discretization, bilinear_rule),
    ],
)
def test_the_usual_formulas_pass(check, fn, dtype):
    check(in_precision(fn, dtype), dtype=dtype, **(SMALL if dtype == "bfloat16" else {}))


def test_scipys_bilinear_rule_passes():
    def discretize(A, B, dt):
        return scipy.signal.cont2discrete((A, B, B.T, B.T @ B), dt, "bilinear")[:2]

    testing.assert_discretization(discretize)


def with_factors(left, right):
    def discretize(A, B, dt):
        K = np.linalg.inv(eye(A) - dt / 2 * left(A))
        return K @ (eye(A) + dt / 2 * right(A)), dt * K @ B

    return discretize


def with_Bd(Bd):
    return lambda A, B, dt: (bilinear_rule(A, B, dt)[0], Bd(A, B, dt))


PLANTED = [
    ("unitary_cayley", lambda G, eta: cayley((G - G.T) / 2, eta), "missing_conjugate"),
    ("unitary_cayley", lambda G, eta: cayley(-G.T, eta), "missing_conjugate"),
    ("unitary_cayley", lambda G, eta: sl.solve(eye(G) + eta / 2 * G, (eye(G) + eta / 2 * G).T), "missing_conjugate"),
    ("unitary_cayley", lambda G, eta: cayley(np.triu(G) - np.triu(G).T, eta), "missing_conjugate"),
    ("unitary_cayley", lambda G, eta: cayley(G * (1 - eye(G)), eta), "diagonal_dropped"),
    ("unitary_cayley", lambda G, eta: cayley(G.conj().T, eta), "reversed_sign"),
    ("unitary_cayley", series, "truncated_series"),
    ("stiefel_cayley", lambda U, V: stiefel(U, V, Z=lambda U, V: U - U.T), "missing_gram"),
    ("stiefel_cayley", lambda U, V: stiefel(U, V, Z=lambda U, V: U - U.T - V.T @ V), "wrong_gram"),
    ("stiefel_cayley", lambda U, V: stiefel(U.T, V), "wrong_skew_part"),
    ("stiefel_cayley", lambda U, V: stiefel(U, V, Z=lambda U, V: U + V.T @ V), "wrong_skew_part"),
    ("stiefel_cayley", lambda U, V: stiefel(U, V, lower=2), "lower_block"),
    ("stiefel_cayley", lambda U, V: stiefel(U / 2, V / 2), "halved_step"),
    ("discretization", with_factors(lambda A: -A.T, lambda A: A), "assumes_skew"),
    ("discretization", with_factors(lambda A: A, lambda A: -A.T), "assumes_skew"),
    ("discretization", lambda A, B, dt: bilinear_rule(A.T, B, dt), "transposed"),
    ("discretization", lambda A, B, dt: bilinear_rule(-A, B, dt), "reversed_sign"),
    ("discretization", lambda A, B, dt: bilinear_rule(A, B, 2 * dt), "doubled_step"),
    ("discretization", lambda A, B, dt: (sl.expm(dt * A), dt * B), "exponential"),
    ("discretization", lambda A, B, dt: bilinear_rule(A * eye(A), B, dt), "assumes_structure"),
    ("discretization", with_factors(np.tril, lambda A: A), "assumes_structure"),
    ("discretization", with_Bd(lambda A, B, dt: dt * B), "wrong_Bd"),
    ("discretization", with_Bd(lambda A, B, dt: bilinear_rule(A, B, dt)[1] / 2), "wrong_Bd"),
    ("discretization", with_Bd(lambda A, B, dt: bilinear_rule(A.T, B, dt)[1]), "wrong_Bd"),
]


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize(("kind", "fn", "found"), PLANTED)
def test_each_shape_has_its_mistakes_named(kind, fn, found, dtype):
    report = getattr(testing, f"check_{kind}")(in_precision(fn, dtype), dtype=dtype, **SMALL)
    assert report.mistakes[0] == found


def test_a_regulariser_is_named():
    report = testing.check_cayley(
        lambda G, eta: sl.solve(1.000001 * eye(G) + eta / 2 * G, eye(G) - eta / 2 * G), **TINY
    )
    assert report.mistakes == ("regularized",)
    assert "adds 1e-06" in report.diagnosis


def test_the_cases_have_the_promised_structure():
    def sent(check, **options):
        calls = []
        check(lambda *arguments: calls.append(arguments), **options)
        return calls

    for G, _ in sent(testing.check_unitary_cayley, dtype="float32"):
        assert G.dtype == np.complex64
        assert np.array_equal(G, -G.conj().T)
    assert {np.sign(len(V) - len(U)) for U, V in sent(testing.check_stiefel_cayley)} == {-1, 0, 1}
    for dtype in ("bfloat16", "float64"):
        systems = [A.astype(float) for A, _, _ in sent(testing.check_discretization, dtype=dtype)]
        assert all(np.linalg.eigvalsh(A + A.T).max() <= 1e-14 * abs(A).max() for A in systems)
    hippo = -np.array([[1, 0, 0], [3**0.5, 2, 0], [5**0.5, 15**0.5, 3]])
    assert any(A.shape == (3, 3) and np.allclose(A, hippo, rtol=1e-15) for A in systems)


def batched_step(G, c, x, eta):
    return 2 * np.linalg.solve(eye(G) + eta / 2 * G, (x - eta / 2 * c)[..., None])[..., 0] - x


def batched_stepper(eta):
    def stepper(A, a, b, u, v):
        results = [np.empty_like(u), np.empty_like(v)]
        for i in np.ndindex(A.shape[:-2]):
            results[0][i], results[1][i] = two_player(textbook)(A[i], a[i], b[i], u[i], v[i], eta)
        return results

    return stepper


@pytest.mark.parametrize(
    ("check", "fn"),
    [
        (testing.assert_step, batched_step),
        (testing.assert_cayley, cayley),
        (testing.assert_cayley_map, lambda Q: cayley(Q, -1)),
        (testing.assert_unitary_cayley, cayley),
        (testing.assert_stiefel_cayley, stiefel),
        (testing.assert_discretization, bilinear_rule),
        (testing.assert_trajectory, batched_stepper),
    ],
)
def test_batches_are_mixed_and_have_one_or_two_axes(check, fn):
    check(fn, batched=True, **TINY)


def test_what_a_batch_holds():
    batches = []
    testing.check_cayley(lambda G, eta: batches.append(G) or cayley(G, eta), batched=True, **SMALL)
    assert {G.ndim for G in batches} == {3, 4}
    norms = [np.linalg.norm(G, 2, axis=(-2, -1)) for G in batches]
    assert any(norm.max() > 100 * norm.min() > 0 for norm in norms)


def scaled_by_the_whole_batch(G, eta):
    each = np.linalg.norm(G, axis=(-2, -1), keepdims=True)
    return cayley(G * (each + 1) / (np.linalg.norm(G) + 1), eta)


@pytest.mark.parametrize(
    ("fn", "found"),
    [
        (scaled_by_the_whole_batch, ("batch",)),
        (lambda G, eta: cayley(G, eta)[::-1], ("batch",)),
        (lambda G, eta: np.einsum("bij->bij", cayley(G, eta)), ("batch", "raised")),
        (lambda G, eta: cayley(-G, eta).T, ("batch", "shape")),
        (series, ("truncated_series",)),
    ],
)
def test_mistakes_in_the_handling_of_batches_are_told_from_those_in_the_formula(fn, found):
    assert testing.check_cayley(fn, batched=True, **SMALL).mistakes == found
