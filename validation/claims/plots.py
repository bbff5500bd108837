"""The pictures of the report."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from refimpl import Game, oracle, rotation_angle

from .contest import TARGETS, Entry
from .subject import J, Subject

G3 = np.array([[0.0, 1, 2], [-1, 0, 3], [-2, -3, 0]])


def _orbits(axes: Any, subject: Subject) -> None:
    axes.plot(*subject.orbit(Game(J), [1, 0], 0.45, 14).T, "o-", label="midpoint")
    axes.plot(*subject.descent(Game(J), [1, 0], 0.45, 14).T, "o-", label="descent-ascent")
    axes.set(title="Orbits at η = 0.45", xlabel="u", ylabel="v", aspect="equal", ylim=(-3.1, 2.6))


def _angles(axes: Any, subject: Subject) -> None:
    etas = np.logspace(-2, 3, 21)
    axes.semilogx(etas, [np.angle(complex(*subject.cayley(J, eta)[:, 0])) for eta in etas], "o", label="measured")
    axes.semilogx(etas, rotation_angle(1, etas), "k", linewidth=1, label="2 arctan(ηω/2)")
    axes.set(title="Angle of one step, ω = 1", xlabel="η", ylabel="radians")


def _errors(axes: Any, subject: Subject) -> None:
    etas, identity = np.logspace(-2, 12, 43) * 0.93, np.eye(3)
    ours = [subject.cayley(G3, eta) for eta in etas]
    textbook = [np.linalg.solve(identity + eta / 2 * G3, identity - eta / 2 * G3) for eta in etas]
    for name, transforms in (("cayley", ours), ("solve(I + hG, I − hG)", textbook)):
        errors = [abs(R - exact).max() for R, exact in zip(transforms, oracle.cayley(G3, etas).R, strict=True)]
        axes.loglog(etas, np.maximum(errors, 1e-17), ".-", label=name)
    axes.set(title="Error on a singular 3 × 3 game", xlabel="η", ylabel="largest error in R")


def mechanism(subject: Subject, path: Path) -> None:
    figure = Figure((12, 3.8), layout="constrained")
    for axes, draw in zip(figure.subplots(1, 3), (_orbits, _angles, _errors), strict=True):
        draw(axes, subject)
        axes.legend()
    figure.savefig(path, dpi=100)


def convergence(entries: list[Entry], path: Path) -> None:
    games = list(dict.fromkeys(entry.game for entry in entries))
    figure = Figure((9, 2.4 * len(games)), layout="constrained")
    for row, game in zip(figure.subplots(len(games), 2, squeeze=False), games, strict=True):
        for axes, cost, column in zip(row, ("steps", "seconds"), (0, 2), strict=True):
            for entry in entries:
                if (entry.game, entry.cost, entry.target) == (game, cost, TARGETS[-1]):
                    axes.loglog(
                        *entry.curve[:, [column, 3]].T, ".-", label=f"{entry.method}, η‖A‖ = {entry.stiffness:g}"
                    )
            axes.set(title=game, xlabel=cost, ylabel="‖F‖/‖c‖")
            axes.legend(fontsize="small")
    figure.savefig(path, dpi=90)
