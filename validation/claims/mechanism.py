"""M1 to M6. The earlier figures are those of a replication whose code we do not have."""

import math
from itertools import product

import numpy as np

from refimpl import ConvergenceError, Game, oracle
from refimpl._core.arrays import norm

from .subject import J, Subject, Verdict

GRID = list(product((0.01, 0.1, 1.0, 10.0, 100.0), (0.1, 1.0, 3.0)))
"""η and ω."""

START = np.array([1, 0.4])


def orthogonality(subject: Subject) -> Verdict:
    error = max(abs(R.T @ R - np.eye(2)).max() for R in (subject.cayley(omega * J, eta) for eta, omega in GRID))
    return Verdict("M1", "R is orthogonal", "≤ 1e-15; earlier 3.51e-16", f"error {error:.2e}", error <= 1e-15)


def angle(subject: Subject) -> Verdict:
    errors = []
    for eta, omega in GRID:
        before, after = (complex(*x) for x in subject.orbit(Game(omega * J), START, eta, 1))
        errors.append(abs(np.angle(after / before) - 2 * math.atan(eta * omega / 2)))
    claim = "A step turns by 2 arctan(ηω/2)"
    return Verdict("M2", claim, "≤ 1e-15; earlier 5.87e-14", f"error {max(errors):.2e}", bool(max(errors) <= 1e-15))


def descent_growth(subject: Subject) -> Verdict:
    growth = {
        (eta, omega): norm(subject.descent(Game(omega * J), START, eta, 1)[1]) / norm(START) for eta, omega in GRID
    }
    error = max(abs(factor - math.hypot(1, eta * omega)) for (eta, omega), factor in growth.items())
    measured = f"{growth[10, 1]:.7f}; error {error:.1e}"
    return Verdict(
        "M3", "Descent-ascent grows by √(1 + η²ω²)", "earlier 10.0498756; error 5.7e-14", measured, error <= 2e-13
    )


def hundred_steps(subject: Subject) -> Verdict:
    ours, theirs = (norm(run(Game(J), START, 10, 100)[-1]) for run in (subject.orbit, subject.descent))
    holds = abs(ours / norm(START) - 1) < 1e-13 and abs(theirs / norm(START) / 101.0**50 - 1) < 1e-12
    claim = "‖x‖ after 100 steps; the same for descent-ascent"
    return Verdict("M4", claim, "earlier 1.0770329614; 1.7713e+100", f"{ours:.10f}; {theirs:.4e}", holds)


def fixed_point(subject: Subject) -> Verdict:
    centre, errors = np.array([0.25, -0.5]), []
    for eta, omega in GRID:
        game, R = Game(omega * J, -omega * J @ centre), oracle.cayley(omega * J, eta).R
        errors += [abs(subject.orbit(game, centre + z, eta, 1)[1] - centre - R @ z).max() for z in (0 * START, START)]
    claim = "With c ≠ 0, x* is fixed and z⁺ = Rz"
    return Verdict("M5", claim, "≤ 2e-15; earlier 1.11e-16", f"error {max(errors):.2e}", max(errors) <= 2e-15)


def contraction(subject: Subject) -> Verdict:
    def works(stiffness: float, omega: float) -> bool:
        game, eta = Game(omega * J), stiffness / omega
        try:
            following = subject.orbit(game, START, eta, 1, solver="fixed_point")[1]
        except ConvergenceError:
            return False
        return norm(following - oracle.step(game, START, eta).x) < 1e-9

    found = {stiffness: [works(stiffness, omega) for omega in (0.1, 3)] for stiffness in (0.1, 1, 1.9, 2, 2.1, 10)}
    good, bad = [s for s, ok in found.items() if all(ok)], [s for s, ok in found.items() if not any(ok)]
    measured = f"works to {max(good, default=0):g}, fails from {min(bad, default=math.inf):g}"
    holds = (good, bad) == ([0.1, 1, 1.9], [2, 2.1, 10])
    return Verdict("M6", "The plain fixed-point solve needs η‖G‖ < 2", "works below 2, fails from 2", measured, holds)


CHECKS = (orthogonality, angle, descent_growth, hundred_steps, fixed_point, contraction)
