import json

import numpy as np
import pytest
import scipy.io
import scipy.linalg
from helpers import J, distance

from refimpl import Game, baselines
from refimpl.linear.step import Step
from validation.claims import contest, mechanism, paper
from validation.claims.subject import Subject

CHECKS = [*mechanism.CHECKS, paper.bounded_orbits, paper.fast_average, paper.any_step_size]


def using(formula):
    """A subject whose step is x⁺ = formula(G, c, x, η)."""

    class Broken(Subject):
        def cayley(self, G, eta):
            return formula(G, 0 * G, np.eye(len(G)), eta)

        def stepper(self, game, eta, **_):
            G, c = game.toarray(), game.c
            return lambda x: Step(following := formula(G, c, x, eta), (x + following) / 2, 0, 1, "broken")

    return Broken("numpy")


def textbook(G, c, x, eta):
    return 2 * np.linalg.solve(np.eye(len(G)) + eta / 2 * G, x - eta / 2 * c) - x


class DoublesItsDescent(Subject):
    def descent(self, game, x, eta, steps):
        return super().descent(game, x, 2 * eta, steps)


IMPLICIT_EULER = using(lambda G, c, x, eta: np.linalg.solve(np.eye(len(G)) + eta * G, x - eta * c))
STANDS_STILL = using(lambda G, c, x, eta: x)


@pytest.mark.parametrize("check", CHECKS)
def test_each_claim_holds(backend, check):
    assert check(Subject(backend)).holds


@pytest.mark.parametrize(
    ("check", "broken"),
    [
        (mechanism.orthogonality, IMPLICIT_EULER),
        (mechanism.angle, using(lambda G, c, x, eta: scipy.linalg.expm(-eta * G) @ x)),
        (mechanism.descent_growth, DoublesItsDescent("numpy")),
        (mechanism.hundred_steps, IMPLICIT_EULER),
        (mechanism.fixed_point, using(lambda G, c, x, eta: textbook(G, 0 * c, x, eta))),
        (mechanism.contraction, using(textbook)),
        (paper.bounded_orbits, IMPLICIT_EULER),
        (paper.fast_average, STANDS_STILL),
        (paper.any_step_size, using(textbook)),
    ],
)
def test_each_check_fails_on_a_broken_method(check, broken):
    assert not check(broken).holds


def test_the_contest_is_lost_by_a_broken_method():
    name, payoff = next(iter(contest.GAMES.items()))
    for subject, holds in ((Subject("numpy"), True), (STANDS_STILL, False)):
        assert contest.verdict(list(contest.compete(subject, name, payoff))).holds == holds


def test_the_contests_bare_loops_are_the_baselines():
    game = Game.bilinear(J + 1, [1, 2], [3, 4])
    for loop, optimizer in (
        (contest.optimistic, baselines.Optimistic(0.1)),
        (contest.alternating, baselines.Alternating(0.1, 2)),
    ):
        x, iterates = np.zeros(4), loop(game, 0.1)
        for _ in range(5):
            x = optimizer.step(x, game.field)
            assert distance(next(iterates)[0], x) < 1e-14


def test_the_main_command_writes_its_report_and_fails_with_a_check(tmp_path, capsys, monkeypatch):
    pytest.importorskip("matplotlib", reason="the validation extra is not installed")
    from validation.__main__ import main

    scipy.io.mmwrite(tmp_path / "a|*b*.mtx", J + 2)
    assert main(["--data", str(tmp_path), "--out", str(tmp_path / "report")]) == 0
    assert "earlier 1.0770329614" in capsys.readouterr().out
    claims = json.loads((tmp_path / "report" / "claims.json").read_bytes())["claims"]
    assert {row[0] for row in claims[1:]} == {"M1", "M2", "M3", "M4", "M5", "M6", "P1", "P2", "P3", "P4"}
    assert r"a\|\*b\*" in (tmp_path / "report" / "report.md").read_text("utf-8")
    assert len(list((tmp_path / "report").glob("*.png"))) == 2
    monkeypatch.setattr(contest, "GAMES", dict([next(iter(contest.GAMES.items()))]))
    monkeypatch.setattr(Subject, "descent", lambda self, game, x, eta, steps: np.ones((steps + 1, 2)))
    assert main(["--backend", "numpy", "--out", str(tmp_path)]) == 1
