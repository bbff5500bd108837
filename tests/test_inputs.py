import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import FORMS, G3, J, distance, in_form
from scipy.sparse.linalg import LinearOperator

from refimpl import Game, Stepper, advance, cayley, oracle, rotation_angle, skew_schur, solve, step
from refimpl.backend import Backend
from refimpl.derivatives import cayley_jvp, step_jvp

TAKES_ETA = [
    lambda eta: step(Game(J), [1, 0], eta),
    lambda eta: Stepper(Game(J), eta),
    lambda eta: advance(Game(J), [1, 0], eta, 3),
    lambda eta: cayley(J, eta),
    lambda eta: rotation_angle(1, eta),
    lambda eta: oracle.step(Game(J), [1, 0], eta),
    lambda eta: oracle.cayley(J, eta),
]
TAKES_X = [
    lambda x: step(Game(J), x, 1),
    lambda x: Stepper(Game(J), 1)(x),
    lambda x: advance(Game(J), x, 1, 3),
    lambda x: solve(Game(J), x),
    lambda x: oracle.step(Game(J), x, 1),
    lambda x: Game(J, x),
]
TAKES_G = [Game, skew_schur, lambda G: cayley(G, 1), lambda G: oracle.cayley(G, 1)]


@pytest.mark.parametrize("call", TAKES_ETA)
@pytest.mark.parametrize("eta", [0, -1.0, np.nan, np.inf, 1j, "1", None])
def test_bad_step_sizes(call, eta):
    with pytest.raises((ValueError, TypeError), match="eta"):
        call(eta)


@pytest.mark.parametrize("call", TAKES_X)
@pytest.mark.parametrize(
    ("x", "cause"),
    [([1, np.nan], "NaN"), ([np.inf, 0], "inf"), ([1, 2, 3], "shape"), (1, "shape"), ([1j, 0], "complex")],
)
def test_bad_vectors(call, x, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call(np.array(x))


@pytest.mark.parametrize("call", TAKES_G)
@pytest.mark.parametrize(
    ("G", "cause"),
    [
        (G3 + np.diag([0, 0, 30]), r"G\[2, 2\] = 30"),
        (abs(J) * 1e-300, "not skew"),
        (J * np.nan, "NaN"),
        (np.ones((2, 3)), "Game.bilinear"),
        (np.ones(3), "shape"),
        (np.ones((0, 0)), "empty"),
        (J * 1j, "complex"),
    ],
)
def test_bad_matrices(call, G, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call(G)


@pytest.mark.parametrize("form", FORMS[1:])
def test_sparse_matrices_and_operators_are_checked_too(form):
    with pytest.raises(ValueError, match="not skew"):
        Game(in_form(G3 + 1e-8 * np.eye(3), form))
    with pytest.raises(ValueError, match="NaN"):
        Game.bilinear(in_form(G3 * np.nan, form))


def test_an_operators_adjoint_and_linearity_are_probed():
    with pytest.raises(ValueError, match="adjoint"):
        Game.bilinear(LinearOperator((3, 3), G3.dot, G3.dot))
    with pytest.raises(TypeError, match="rmatvec"):
        Game.bilinear(LinearOperator((3, 3), G3.dot))
    with pytest.raises(ValueError, match="not linear"):
        Game(LinearOperator((3, 3), lambda v: G3 @ v + 1))


def test_unknown_names_and_bad_options():
    for options, cause in [
        ({"backend": "torch"}, "Unknown backend"),
        ({"solver": "cg"}, "Unknown solver"),
        ({"rtol": 0}, "rtol"),
        ({"max_calls": 0}, "max_calls"),
        ({"restart": 5}, "gmres"),
    ]:
        with pytest.raises(ValueError, match=cause):
            step(Game(J), [1, 0], 1, **options)
    with pytest.raises(TypeError, match="Game"):
        step(J, [1, 0], 1)


def test_a_game_keeps_its_own_copy_and_pickles():
    A, a = sp.csr_array(([1.0, 1.0, -1.0], [0, 0, 0], [0, 3]), (1, 1)), np.zeros(1)
    game = Game.bilinear(A, a)
    assert A.nnz == 3
    A.data[:], a[:] = 7, 7
    assert distance(step(game, [1, 0], 1).x, [0.6, 0.8]) < 1e-15
    assert distance(step(pickle.loads(pickle.dumps(game)), [1, 0], 1).x, [0.6, 0.8]) < 1e-15


def test_a_huge_sparse_game_is_never_made_dense():
    game, x = Game.bilinear(sp.identity(200_000, format="csr")), np.ones(400_000)
    for call in (
        lambda: skew_schur(game),
        lambda: advance(game, x, 1, 5),
        lambda: step(game, x, 1, solver="schur"),
        lambda: oracle.step(game, x, 1),
        game.toarray,
        Game.bilinear(sp.csr_array((400_000, 2))).toarray,
    ):
        with pytest.raises(ValueError, match="Use "):
            call()


@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("c", [None, [1.0, 2]])
def test_a_game_cannot_be_edited(form, c):
    for game in (Game(in_form(J, form), c), copy.deepcopy(Game(in_form(J, form), c))):
        for name in ("c", "matrix", "n", "anything"):
            with pytest.raises(AttributeError, match="cannot be changed"):
                setattr(game, name, 1)
        for array in (game.c, game.matrix if form == "dense" else game.matrix.data):
            with pytest.raises(ValueError, match="read-only"):
                array[...] = 5
            with pytest.raises(ValueError, match="WRITEABLE"):
                array.flags.writeable = True
        game.toarray()[:] = 5
        assert game.field([1, 0]).tolist() == ([0, -1] if c is None else [1, 1])


@pytest.mark.parametrize("solver", ["auto", "direct"])
def test_each_backend_object_is_called_whatever_its_name(solver):
    class Counting(Backend):
        calls = 0

        def lu(self, M):
            self.calls += 1
            return super().lu(M)

    game = Game(J)
    step(game, [1, 0], 1, solver=solver)
    for backend in (Counting(), Counting()):
        step(game, [1, 0], 1, solver=solver, backend=backend)
        assert backend.calls == 1


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda stepper: pickle.loads(pickle.dumps(stepper))])
def test_a_stepper_can_be_copied(backend, form, duplicate):
    stepper = Stepper(Game(in_form(J, form, backend)), 1, solver="direct", backend=backend)
    result = duplicate(stepper)([1, 0])
    assert distance(result.x, [0.6, 0.8]) < 1e-15
    assert result.solver == "direct"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: cayley_jvp(J, 1, deta=np.nan), "deta is not finite"),
        (lambda: cayley_jvp([J, J], 1, deta=[1, 2, 3]), "deta has shape"),
        (lambda: step_jvp(Game(J), [1, 0], 1, deta=np.inf), "deta is not finite"),
        (lambda: step_jvp(Game(J), [1, 0], 1, dmatrix=J * np.nan), "dmatrix is not finite"),
        (lambda: advance(Game(J), [1, 0], 1, 10**400), "steps must be between"),
        (lambda: step(Game(J), [1, 0], 10**400), "eta is too large"),
        (lambda: step(Game(J), [1, 0], 1, max_calls=10**400), "max_calls must be between"),
        (lambda: step(Game(J), [np.ma.array([1.0, 0], mask=[0, 1])] * 2, 1), "masked"),
        (lambda: cayley([[np.ma.array(J[0], mask=[0, 1]), J[1]]], 1), "masked"),
    ],
)
def test_values_that_would_be_lost_or_overflow_get_a_clear_error(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
