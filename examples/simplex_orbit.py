"""Draw midpoint steps on rock-paper-scissors, and their average. Usage: python examples/simplex_orbit.py OUTPUT.png"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import refimpl

PAYOFFS = np.array([[0.0, -1, 1], [1, 0, -1], [-1, 1, 0]])
CORNERS = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
"""Where the pure strategies are drawn. A mixed strategy is drawn at the same mixture of these points."""

START = np.array([0.6, 0.2, 0.2])
ETA = 0.25
STEPS = 58


def orbit() -> np.ndarray:
    """The states of both players, who start alike and so stay alike."""
    step = refimpl.Stepper(refimpl.Game(-PAYOFFS), ETA)
    states = [START]
    for _ in range(STEPS):
        states.append(step(states[-1]).x)
    return np.array(states)


def draw() -> Figure:
    states = orbit()
    midpoints = (states[:-1] + states[1:]) / 2
    averages = midpoints.cumsum(axis=0) / np.arange(1, STEPS + 1)[:, None]

    figure = Figure((6.4, 5), layout="constrained")
    axes = figure.subplots()
    axes.fill(*CORNERS.T, facecolor="none", edgecolor="grey")
    for name, corner, shift in zip(("rock", "paper", "scissors"), CORNERS, (-0.045, -0.045, 0.02), strict=True):
        axes.text(corner[0], corner[1] + shift, name, horizontalalignment="center")
    axes.plot(*(states @ CORNERS).T, "o-", markersize=3, linewidth=0.5, label=f"{STEPS} midpoint steps")
    axes.plot(*(averages @ CORNERS).T, color="C3", label="their running average")
    axes.plot(*START @ CORNERS, "s", color="C1", label="start")
    axes.plot(*refimpl.nash(PAYOFFS).row @ CORNERS, "k+", markersize=12, label="equilibrium")
    axes.set_aspect("equal")
    axes.set_axis_off()
    axes.legend(loc="upper right", fontsize="small", frameon=False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the image file to write")
    draw().savefig(parser.parse_args().output, dpi=100)
