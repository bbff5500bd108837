"""Saved states: exact resumption, refusal of other options, and the files of release 0.1.0."""

import io
from pathlib import Path

import numpy as np
import pytest
from fields import affine, dirac, run
from helpers import J, distance

from refimpl import Midpoint, NonFiniteError, baselines

OPTIMIZERS = [
    lambda **options: Midpoint(20, metric="adam", average="step", **options),
    lambda **options: Midpoint(1, newton=True, average=0.9, **options),
    lambda **options: Midpoint(5, restart=True, metric=[1, 2], **options),
    lambda **options: baselines.Optimistic(0.1, **options),
    lambda **options: baselines.ExtraAdam(0.1, average="recent", **options),
]


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_a_saved_state_resumes_exactly_and_a_bad_gradient_leaves_it(backend, make):
    first, second, x, file = make(backend=backend), make(backend=backend), np.ones(2), io.BytesIO()
    for _ in range(5):
        x = first.step(x, dirac)
    np.savez(file, **first.state())
    second.restore(np.load(io.BytesIO(file.getvalue())))
    with pytest.raises(NonFiniteError, match="not finite"):
        first.step(x, lambda x: x * np.nan)
    y = x
    for _ in range(5):
        x, y = first.step(x, dirac), second.step(y, dirac)
    assert distance(x, y) == distance(first.average, second.average) == 0
    assert first.steps == second.steps == 10


@pytest.mark.parametrize(
    "other",
    [
        {"control": False},
        {"tolerance": 0.5},
        {"newton": True},
        {"metric": "adam"},
        {"metric": [1, 2]},
        {"decay": 0.9},
        {"restart": True},
        {"truncate": 2},
        {"rtol": 1e-3},
        {"max_calls": 100},
        {"average": "uniform"},
        {"average": 0.9},
        {"average": None},
    ],
)
def test_a_state_is_refused_by_other_options(other):
    for saver, loader in [(Midpoint(1), Midpoint(2, **other)), (Midpoint(1, **other), Midpoint(2))]:
        saver.step([1, 1], dirac)
        with pytest.raises(ValueError, match=f"other options.*{next(iter(other))} was"):
            loader.restore(saver.state())
        assert (loader.steps, loader.eta) == (0, 2)


@pytest.mark.parametrize(
    ("saver", "loader", "cause"),
    [
        (baselines.Adam(1), baselines.Adam(1, (0.9, 0.99)), "beta2"),
        (baselines.Adam(1), baselines.Adam(1, eps=1e-3), "eps"),
        (baselines.Adam(1), baselines.ExtraAdam(1), "Adam"),
        (baselines.Alternating(1, 1), baselines.Alternating(1, 2), "first"),
        (Midpoint(1, metric=[1, 2]), Midpoint(1, metric=[1, 3]), "metric"),
    ],
)
def test_options_are_compared_by_value(saver, loader, cause):
    with pytest.raises(ValueError, match=cause):
        loader.restore(saver.state())


def test_a_state_with_a_missing_entry_or_a_newer_format_is_refused():
    optimizer = Midpoint(1, metric="adam")
    optimizer.step([1, 1], dirac, lambda x, v: v, outputs=np.sin)
    state = optimizer.state()
    for name in state:
        with pytest.raises(ValueError, match=f"lacks {name}"):
            optimizer.restore({key: value for key, value in state.items() if key != name})
    with pytest.raises(ValueError, match="format 3"):
        optimizer.restore(state | {"format": 3})


def released(name):
    with np.load(Path(__file__).parent / "released" / "0.1.0" / f"{name}-state.npz") as file:
        return dict(file)


@pytest.mark.parametrize("average", ["auto", "uniform"])
@pytest.mark.parametrize(
    ("name", "make", "mean"),
    [
        ("midpoint", lambda **o: Midpoint(0.1, metric="adam", **o), [0.70979447814391, 0.7136388708890794]),
        ("adam", lambda **o: baselines.Adam(0.1, **o), [0.6994115947689841, 0.797194037672041]),
    ],
)
def test_a_state_of_format_1_opens_whole_and_resumes(name, make, mean, average):
    functions = affine(J, np.zeros(2), "numpy")
    resumed = make(average=average)
    resumed.restore(released(name))
    assert (resumed.steps, resumed.eta, resumed.average.tolist()) == (5, 0.1, mean)
    uninterrupted = make(average=average)
    x = run(uninterrupted, [1, 0.5], 5, *functions)
    assert distance(run(resumed, x, 5, *functions), run(uninterrupted, x, 5, *functions)) < 1e-14
    assert distance(resumed.average, uninterrupted.average) < 1e-14
    make(average=average).restore(resumed.state())


@pytest.mark.parametrize("options", [{}, {"metric": "adam", "control": False}, {"metric": "adam", "average": None}])
def test_a_state_of_format_1_is_refused_where_its_entries_show_other_options(options):
    with pytest.raises(ValueError, match="options"):
        Midpoint(0.1, **options).restore(released("midpoint"))
