"""Draw the tutorial's figure: three methods on one 2 × 2 game. Usage: python examples/orbits.py OUTPUT.png"""

import argparse
from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from refimpl import textbook

G = np.array([[0.0, 1], [-1, 0]])
c = np.array([1.0, 2])
EQUILIBRIUM = np.array([2.0, -1])
START = np.array([3.0, -1])

METHODS = {
    "Descent, η = 0.5": lambda x: x - 0.5 * (G @ x + c),
    "Midpoint steps, η = 0.5": lambda x: textbook.step(G, c, x, eta=0.5),
    "Restarts, η = 2": lambda x: textbook.solve(G, c, x, eta=2, restarts=1),
}


def orbit(method: Callable[[np.ndarray], np.ndarray], steps: int = 9) -> np.ndarray:
    states = [START]
    for _ in range(steps):
        states.append(method(states[-1]))
    return np.array(states)


def draw() -> Figure:
    figure = Figure((10, 3.7), layout="constrained")
    panels = figure.subplots(1, len(METHODS), sharex=True, sharey=True)
    angles = np.linspace(0, 2 * np.pi, 200)
    circle = EQUILIBRIUM + np.column_stack([np.cos(angles), np.sin(angles)])
    for axes, (title, method) in zip(panels, METHODS.items(), strict=True):
        axes.plot(*circle.T, ":", color="grey", label="distance 1")
        axes.plot(*orbit(method).T, "o-", markersize=4, label="nine steps")
        axes.plot(*START, "s", color="C1", label="start")
        axes.plot(*EQUILIBRIUM, "k+", markersize=10, label="equilibrium")
        axes.set(title=title, xlabel="u", aspect="equal")
    panels[0].set_ylabel("v")
    panels[-1].legend(loc="lower left", fontsize="small")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the image file to write")
    draw().savefig(parser.parse_args().output, dpi=100)
