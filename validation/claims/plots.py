"""The pictures of the report."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from refimpl import Game, oracle, rotation_angle
from validation.claims.contest import TARGETS, Entry
from validation.claims.subject import J, Subject

G3 = np.array([[0.0, 1, 2], [-1, 0, 3], [-2, -3, 0]])
"""A skew matrix of odd size is singular, and the kernel is where the textbook solve goes wrong."""


def _orbits(axes: Axes, subject: Subject) -> None:
    eta = 0.45
    steps = 14  # Just short of a whole turn.
    axes.plot(*subject.orbit(Game(J), [1, 0], eta, steps).T, "o-", label="midpoint")
    axes.plot(*subject.descent(Game(J), [1, 0], eta, steps).T, "o-", label="descent-ascent")
    axes.set(title=f"Orbits at η = {eta}", xlabel="u", ylabel="v", aspect="equal", ylim=(-3.1, 2.6))


def _angles(axes: Axes, subject: Subject) -> None:
    etas = np.logspace(-2, 3, 21)
    measured = []
    for eta in etas:
        cos, sin = subject.cayley(J, eta)[:, 0]
        measured.append(np.arctan2(sin, cos))
    axes.semilogx(etas, measured, "o", label="measured")
    axes.semilogx(etas, rotation_angle(1, etas), "k", linewidth=1, label="2 arctan(ηω/2)")
    axes.set(title="Angle of one step, ω = 1", xlabel="η", ylabel="radians")


def _errors(axes: Axes, subject: Subject) -> None:
    # The factor keeps η off the round numbers, for which hG would be exact.
    etas = np.logspace(-2, 12, 43) * 0.93
    identity = np.eye(3)
    exact = oracle.cayley(G3, etas).R
    transforms = {
        "cayley": [subject.cayley(G3, eta) for eta in etas],
        "solve(I + hG, I − hG)": [np.linalg.solve(identity + h * G3, identity - h * G3) for h in etas / 2],
    }
    for name, R in transforms.items():
        errors = abs(np.array(R) - exact).max(axis=(1, 2))
        # A logarithmic axis has no place for an error of zero.
        axes.loglog(etas, np.maximum(errors, 1e-17), ".-", label=name)
    axes.set(title="Error on a singular 3 × 3 game", xlabel="η", ylabel="largest error in R")


def mechanism(subject: Subject, path: Path) -> None:
    """Draw the orbits, the angle of a step and the error of R, side by side."""
    figure = Figure((12, 3.8), layout="constrained")
    for axes, draw in zip(figure.subplots(1, 3), (_orbits, _angles, _errors), strict=True):
        draw(axes, subject)
        axes.legend()
    figure.savefig(path, dpi=100)


def _residuals(axes: Axes, entries: Sequence[Entry], game: str, target: float) -> None:
    for entry in entries:
        if (entry.game, entry.target, entry.cost) == (game, target, "products"):
            looks = entry.curve[1:]  # A logarithmic axis has no place for the start.
            products = [look.products for look in looks]
            residuals = [look.residual for look in looks]
            axes.loglog(products, residuals, ".-", label=f"{entry.method}, {entry.setting}")
    axes.set_title(f"{game}, to {target:g}", parse_math=False)  # It may be a file's name, with dollar signs in it.
    axes.set(xlabel="products", ylabel="‖F‖/‖c‖")
    axes.legend(fontsize="small")


def convergence(entries: Sequence[Entry], path: Path) -> None:
    """Draw the contest: for each game and each target, the residuals against the products."""
    games = list(dict.fromkeys(entry.game for entry in entries))
    figure = Figure((9, 2.4 * len(games)), layout="constrained")
    for row, game in zip(figure.subplots(len(games), len(TARGETS), squeeze=False), games, strict=True):
        for axes, target in zip(row, TARGETS, strict=True):
            _residuals(axes, entries, game, target)
    figure.savefig(path, dpi=90)
