"""A pass means something under any options, and the options hold for every case."""

import hashlib
import inspect
import itertools
import math
from contextlib import suppress

import numpy as np
import pytest
import scipy.linalg as sl
from candidates import cayley, eye, in_precision, series, textbook, tf32

from refimpl import testing
from refimpl.testing.corpus import corpus
from refimpl.testing.games import Stream
from refimpl.testing.kinds import KINDS
from refimpl.testing.precision import PRECISIONS
from refimpl.testing.scope import Scope

WRONG_MAPS = {
    "identity": lambda G, eta: eye(G),
    "series": series,
    "exponential": lambda G, eta: sl.expm(-eta * G),
    "halved": lambda G, eta: cayley(G, eta / 2),
}
RANGES = [(0, 1e-5), (5e-3, 1e-2), (0.1, 0.12), (0.8, 1), (2.5, 3), (800, 1e3)]
TOLERANCES = [{}, {"rtol": 1e-6}, {"rtol": 4e-3}, {"atol": 1e-4}]


def passes(check, fn, **options):
    with suppress(testing.InconclusiveError):
        return check(fn, **options).passed
    return False


@pytest.mark.parametrize("sizes", [2, (9, 10)])
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_no_wrong_formula_passes_anywhere_on_the_grid(dtype, sizes):
    right_passes = 0
    for eta_range, tolerances in itertools.product(RANGES, TOLERANCES):
        options = {"dtype": dtype, "sizes": sizes, "eta_range": eta_range, **tolerances}
        try:
            testing.assert_cayley(in_precision(cayley, dtype), **options)
        except testing.InconclusiveError:
            wrong = ["identity"]
        else:
            right_passes += 1
            wrong = WRONG_MAPS
        for name in wrong:
            assert not passes(testing.check_cayley, in_precision(WRONG_MAPS[name], dtype), **options), (name, options)
    assert right_passes >= 6


@pytest.mark.parametrize("options", [{"dtype": "bfloat16"}, {"rtol": 1e-3}])
def test_a_refusal_names_what_cannot_be_told_apart(options):
    with pytest.raises(testing.InconclusiveError, match="no_step") as refusal:
        testing.check_cayley(lambda G, eta: eye(G), eta_range=(0, 0.01), **options)
    assert {"no_step", "explicit_euler"} <= set(refusal.value.mistakes)
    # A failure needs no such care.
    assert testing.check_cayley(lambda G, eta: -eye(G), eta_range=(0, 0.01), **options).mistakes[0] == "negated"


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "bfloat16", "sizes": (8, 64)},
        {"dtype": "bfloat16", "sizes": 64, "eta_range": (0, 1)},
        {"dtype": "float32", "sizes": 32, "eta_range": (0, 0.1)},
    ],
)
def test_the_cases_are_sharpened_until_a_series_shows(options):
    testing.assert_cayley(in_precision(cayley, options["dtype"]), **options)
    assert testing.check_cayley(in_precision(series, options["dtype"]), **options).mistakes == ("truncated_series",)


@pytest.mark.parametrize("options", [{"sizes": (16, 99)}, {"eta_range": (0, 0.1)}])
def test_tf32_products_do_not_pass_as_float32(options):
    def step(G, c, x, eta):
        return x - eta * sl.solve(eye(G) + eta / 2 * G, tf32(G) @ tf32(x) + c)

    assert testing.check_step(step, dtype="float32", **options).mistakes == ("lower_precision",)


@pytest.mark.parametrize(("sizes", "made"), [(32, {32}), ((32, 32), {32}), ((25, 30), {25, 26, 30}), (512, {512})])
def test_sizes_makes_cases_of_those_sizes(sizes, made):
    seen = set()

    def step(G, c, x, eta):
        seen.add(len(G))
        return textbook(G, c, x, eta)

    testing.assert_step(step, sizes=sizes, eta_range=(2.5, 3))
    assert seen == made


@pytest.mark.parametrize("kind", KINDS.values(), ids=list(KINDS))
def test_the_ranges_hold_for_every_case_of_every_kind(kind):
    for dtype, (low, high) in [("bfloat16", (0.6, 0.7)), ("float32", (0, 1e-5))]:
        cases = corpus(kind, Scope.declare(dtype=dtype, eta_range=(low, high), sizes=(3, 4)))
        assert {case.n for case in cases} == {3, 4}
        for case in cases:
            problem = kind.problems(case)[0]
            assert low <= abs(problem.eta) * np.linalg.norm(problem.G, 2) <= high * (1 + 1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"eta_range": (1e14, 1e15)},
        {"eta_range": (2, 1)},
        {"eta_range": (0, math.nan)},
        {"eta_range": 1},
        {"rtol": 0.5},
        {"atol": -1},
        {"atol": 10},
        {"dtype": int},
        {"sizes": 1},
        {"sizes": 513},
        {"sizes": 2.5},
        {"array": "cupy"},
        {"batched": "yes"},
        {"seed": -1},
        {"size": 3},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        testing.check_step(textbook, **options)


@pytest.mark.parametrize("name", [f"{verb}_{kind}" for verb in ("check", "assert") for kind in KINDS])
def test_help_shows_every_option(name):
    function = getattr(testing, name)
    assert function.__name__ == name
    assert inspect.signature(function).parameters.keys() - {"fn", "eta"} == testing.Options.__annotations__.keys()
    assert name.startswith("assert") or all(option in function.__doc__ for option in testing.Options.__annotations__)


def test_the_cases_are_the_same_on_every_machine():
    assert Stream([0, 1, 2]).random(2).tolist() == [0.8817035384837327, 0.28917661385918403]
    scope = Scope.declare(sizes=(2, 6), eta_range=(0.5, 1))
    # An id holds a hash of its case's inputs.
    ids = "".join(case.id for kind in KINDS.values() for case in corpus(kind, scope))
    assert hashlib.sha256(ids.encode()).hexdigest()[:16] == "19bae764a13f2e86"
