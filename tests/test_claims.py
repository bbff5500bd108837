"""Each claim holds for the library, and each check would notice a method for which it does not."""

import io
import json
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io
import scipy.linalg
from helpers import J, distance

from refimpl import Game, baselines
from validation.__main__ import main
from validation.claims import contest, entrants, games, mechanism, paper
from validation.claims.subject import Subject

CHECKS = [*mechanism.CHECKS, paper.bounded_orbits, paper.fast_average, paper.any_step_size]


def using(formula):
    """A subject whose step is x⁺ = formula(G, c, x, η)."""

    class Broken(Subject):
        def cayley(self, G, eta):
            return formula(G, 0 * G, np.eye(len(G)), eta)

        def stepper(self, game, eta, **_):
            G = game.toarray()

            def step(x):
                x_next = formula(G, game.c, x, eta)
                return SimpleNamespace(x=x_next, midpoint=(x + x_next) / 2, operator_calls=1)

            return step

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


def wins(subject, payoff):
    return contest.verdict(list(contest.compete(subject, "game", payoff))).holds


# The sparse game is a tenth of its size here, since its factorisations would take longer than all the other tests.
PAYOFFS = {name: payoff for name, payoff in games.GENERATED.items() if name.startswith("dense")}
PAYOFFS["sparse"] = partial(games.sparse_payoff, 500)


@pytest.mark.parametrize("name", PAYOFFS)
def test_the_contest_is_won_on_each_kind_of_game(name):
    assert wins(Subject("numpy"), PAYOFFS[name])


def test_the_contest_is_lost_by_a_broken_method():
    assert not wins(STANDS_STILL, PAYOFFS["dense, condition 2"])


def test_the_contests_bare_loops_are_the_baselines():
    game = Game.bilinear(J + 1, [1, 2], [3, 4])
    for loop, optimizer in (
        (entrants.optimistic, baselines.Optimistic(0.1)),
        (entrants.alternating, baselines.Alternating(0.1, 2)),
    ):
        x = np.zeros(4)
        iterates = loop(game, 0.1)
        for _ in range(5):
            x = optimizer.step(x, game.field)
            assert distance(next(iterates)[0], x) < 1e-14


@pytest.fixture
def one_small_game(tmp_path, monkeypatch):
    """A folder with a matrix whose name looks like markup. The contest is on that game alone."""
    pytest.importorskip("matplotlib", reason="the validation extra is not installed")
    monkeypatch.setattr(games, "GENERATED", {})
    scipy.io.mmwrite(tmp_path / "a|*b* $^$.mtx", J + 2)
    return tmp_path


def test_the_main_command_writes_its_report_with_cp1252_output(one_small_game, monkeypatch):
    out = one_small_game / "report"
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["--data", str(one_small_game), "--out", str(out)]) == 0
    assert b"earlier 1.0770329614" in sys.stdout.buffer.getvalue()
    claims = json.loads((out / "claims.json").read_bytes())["claims"]
    assert {row[0] for row in claims[1:]} == {"M1", "M2", "M3", "M4", "M5", "M6", "P1", "P2", "P3", "P4"}
    report = (out / "report.md").read_text("utf-8")
    assert r"a\|\*b\* \$^\$" in report
    assert "η‖G‖" in report
    assert len(list(out.glob("*.png"))) == 2


def test_the_main_command_fails_with_a_check(one_small_game, monkeypatch):
    monkeypatch.setattr(Subject, "descent", lambda self, game, x, eta, steps: np.ones((steps + 1, 2)))
    # The test above has paid for the slow parts already.
    for check in ("bounded_orbits", "fast_average", "any_step_size"):
        monkeypatch.setattr(paper, check, lambda *arguments: mechanism.angle(Subject("numpy")))
    for picture in ("mechanism", "convergence"):
        monkeypatch.setattr(f"validation.claims.plots.{picture}", lambda subject, path: None)
    assert main(["--backend", "numpy", "--data", str(one_small_game), "--out", str(one_small_game)]) == 1
    assert "FAILS" in (one_small_game / "report.md").read_text("utf-8")
