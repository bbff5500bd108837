"""M1 to M6: how the step works, on the 2 × 2 games ωJ.

The "earlier" figures are those of a replication whose code we do not have. Each limit is a few roundings of the
quantity that it bounds, whose size the comment beside it gives. One rounding of 1 is 2.2e-16.
"""

import math
from itertools import product

import numpy as np

from refimpl import ConvergenceError, Game, oracle
from refimpl._core.arrays import norm
from validation.claims.subject import J, Subject, Verdict

GRID = list(product((0.01, 0.1, 1.0, 10.0, 100.0), (0.1, 1.0, 3.0)))
"""The pairs of η and ω that the replication used."""

START = np.array([1, 0.4])
"""It has the norm of the replication's start, √1.16."""


def orthogonality(subject: Subject) -> Verdict:
    """M1: RᵀR = I."""
    errors = []
    for eta, omega in GRID:
        R = subject.cayley(omega * J, eta)
        errors.append(abs(R.T @ R - np.eye(2)).max())
    error = max(errors)
    return Verdict(
        id="M1",
        claim="R is orthogonal",
        expected="≤ 1e-15; earlier 3.51e-16",
        measured=f"error {error:.2e}",
        holds=error <= 1e-15,  # The entries are at most 1.
    )


def angle(subject: Subject) -> Verdict:
    """M2: a step turns the state by θ = 2 arctan(ηω/2)."""
    errors = []
    for eta, omega in GRID:
        x, x_next = subject.orbit(Game(omega * J), START, eta, 1)
        # As complex numbers, the argument of the quotient is the angle from one to the other.
        theta = np.angle(complex(*x_next) / complex(*x))
        errors.append(abs(theta - 2 * math.atan(eta * omega / 2)))
    error = float(max(errors))
    return Verdict(
        id="M2",
        claim="A step turns by 2 arctan(ηω/2)",
        expected="≤ 1e-15; earlier 5.87e-14",
        measured=f"error {error:.2e}",
        holds=error <= 1e-15,  # The angle is at most π.
    )


def descent_growth(subject: Subject) -> Verdict:
    """M3: a step of descent-ascent lengthens the state by the factor √(1 + η²ω²)."""
    growth = {}
    for eta, omega in GRID:
        x_next = subject.descent(Game(omega * J), START, eta, 1)[1]
        growth[eta, omega] = norm(x_next) / norm(START)
    error = max(abs(factor - math.hypot(1, eta * omega)) for (eta, omega), factor in growth.items())
    return Verdict(
        id="M3",
        claim="Descent-ascent grows by √(1 + η²ω²)",
        expected="earlier 10.0498756; error 5.7e-14",
        measured=f"{growth[10, 1]:.7f}; error {error:.1e}",
        holds=error <= 2e-13,  # The factor is at most 300.
    )


def hundred_steps(subject: Subject) -> Verdict:
    """M4: after 100 steps at η = 10 and ω = 1, the midpoint has kept the norm and descent-ascent has exploded."""
    eta = 10
    steps = 100
    midpoint_norm = norm(subject.orbit(Game(J), START, eta, steps)[-1])
    descent_norm = norm(subject.descent(Game(J), START, eta, steps)[-1])
    growth = math.sqrt(1 + eta**2) ** steps
    # These errors are relative, and each of the steps may add its rounding.
    kept = abs(midpoint_norm / norm(START) - 1) < 1e-13
    exploded = abs(descent_norm / norm(START) / growth - 1) < 1e-12
    return Verdict(
        id="M4",
        claim="‖x‖ after 100 steps; the same for descent-ascent",
        expected="earlier 1.0770329614; 1.7713e+100",
        measured=f"{midpoint_norm:.10f}; {descent_norm:.4e}",
        holds=kept and exploded,
    )


def fixed_point(subject: Subject) -> Verdict:
    """M5: around an equilibrium x*, the offset z = x − x* obeys z⁺ = Rz. So z = 0 stays where it is."""
    x_star = np.array([0.25, -0.5])
    errors = []
    for eta, omega in GRID:
        G = omega * J
        game = Game(G, -G @ x_star)
        R = oracle.cayley(G, eta).R
        for z in (np.zeros(2), START):
            z_next = subject.orbit(game, x_star + z, eta, 1)[1] - x_star
            errors.append(abs(z_next - R @ z).max())
    error = max(errors)
    return Verdict(
        id="M5",
        claim="With c ≠ 0, x* is fixed and z⁺ = Rz",
        expected="≤ 2e-15; earlier 1.11e-16",
        measured=f"error {error:.2e}",
        holds=error <= 2e-15,  # The entries are below 2.
    )


def _fixed_point_solve_works(subject: Subject, eta: float, omega: float) -> bool:
    game = Game(omega * J)
    try:
        x_next = subject.orbit(game, START, eta, 1, solver="fixed_point")[1]
    except ConvergenceError:
        return False
    # Ten times the solver's default tolerance.
    return norm(x_next - oracle.step(game, START, eta).x) < 1e-9


def contraction(subject: Subject) -> Verdict:
    """M6: the iteration m ← x − hF(m) multiplies its error by hG, so it converges only for η‖G‖ < 2."""
    below_two = [0.1, 1, 1.9]
    from_two = [2, 2.1, 10]
    working = []
    failing = []
    for eta_norm in below_two + from_two:
        works = [_fixed_point_solve_works(subject, eta_norm / omega, omega) for omega in (0.1, 3)]
        if all(works):
            working.append(eta_norm)
        if not any(works):
            failing.append(eta_norm)
    return Verdict(
        id="M6",
        claim="The plain fixed-point solve needs η‖G‖ < 2",
        expected="works below 2, fails from 2",
        measured=f"works to {max(working, default=0):g}, fails from {min(failing, default=math.inf):g}",
        holds=working == below_two and failing == from_two,
    )


CHECKS = (orthogonality, angle, descent_growth, hundred_steps, fixed_point, contraction)
