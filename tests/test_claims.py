"""Each claim holds for the library, and each check would notice a method for which it does not."""

import io
import json
import sys
from functools import partial
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io
import scipy.linalg
from helpers import J, distance

from refimpl import Game, baselines
from validation.__main__ import main
from validation.claims import contest, entrants, games, measures, mechanism, paper, standings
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


WELL_CONDITIONED = games.GENERATED["dense, condition 2"]


def products_to(target, entries):
    """For each method that reached the target."""
    counted = [entry for entry in entries if (entry.target, entry.cost) == (target, "products")]
    return {entry.method: entry.outcome.spent for entry in counted if entry.reached}


@pytest.mark.parametrize("payoff", [WELL_CONDITIONED, partial(games.sparse_payoff, 200)], ids=["dense", "sparse"])
def test_with_restarts_alternating_descent_needs_about_as_many_products_as_the_midpoint(payoff):
    products = products_to(1e-6, list(contest.compete(Subject("numpy"), "game", payoff)))
    assert 2 / 3 < products["alternating"] / products["midpoint"] < 3 / 2
    assert products["midpoint"] < products["optimistic"] < 300


def test_the_contest_is_lost_by_a_broken_method(monkeypatch):
    monkeypatch.setattr(contest, "TARGETS", (1e-2,))
    entries = list(contest.compete(STANDS_STILL, "game", WELL_CONDITIONED))
    assert set(products_to(1e-2, entries)) == set(contest.RIVALS)
    assert standings.verdict(entries).word == "FAILS"


def test_the_contests_bare_loops_are_the_baselines():
    terms = entrants.Terms(J + 1, np.array([1.0, 2]), np.array([3.0, 4]))
    game = Game.bilinear(*terms)
    for loop, new_optimizer in (
        (entrants.optimistic, partial(baselines.Optimistic, 0.1)),
        (entrants.alternating, partial(baselines.Alternating, 0.1, 2)),
    ):
        iterates = entrants.restarted(loop, entrants.Restart(period=5), terms, 0.1)
        x = np.zeros(4)
        for _cycle in range(2):
            optimizer = new_optimizer()
            for state, total, count, _ in islice(iterates, 5):
                x = optimizer.step(x, game.field)
                assert distance(state, x) < 1e-14
                average = total / count
            x = average


def test_the_midpoint_factors_anew_on_the_clock_and_never_by_products():
    built = []

    class Watched(Subject):
        def stepper(self, game, eta, **options):
            built.append(game)
            return super().stepper(game, eta, **options)

    course = measures.Course.draw(WELL_CONDITIONED, seed=0)
    setting = measures.Setting(partial(entrants.default_midpoint, Watched("numpy")), 1e8, "auto")
    assert course.follow(setting, 1e-6)[-1][:2] == (1, np.inf)
    course.seconds(setting, steps=1)
    assert len(built) == 2
    assert built[0] is not built[1]


def contests(*costs):
    """Entries in which the midpoint spends each pair of products and seconds, against 100 and 200 for its rivals."""
    entries = []
    for game, ours in enumerate(costs):
        for cost, spent in zip(contest.COSTS, ours, strict=True):
            for method, own in {"midpoint": spent, "alternating": 100, "optimistic": 200}.items():
                entries.append(contest.Entry(str(game), 0.01, cost, method, "", contest.Outcome(0.01, own), []))
    return entries


@pytest.mark.parametrize(
    ("costs", "word"),
    [
        ([(50, 50), (90, 1)], "holds"),
        ([(50, 50), (50, 50), (95, 50)], "partly"),
        ([(50, 150), (150, 50), (50, 50)], "partly"),
        ([(50, 50), (50, 150)], "FAILS"),
        ([(100, 1), (100, 1), (1, 1)], "FAILS"),
    ],
)
def test_the_verdict_follows_from_both_tallies(costs, word):
    assert standings.verdict(contests(*costs)).word == word


@pytest.mark.parametrize(
    ("ours", "rivals", "standing"),
    [
        ((0.01, 10), (0.5, 20), "ahead"),
        ((0.01, 10), (0.5, 5), "level"),  # The rivals were stopped before we got there.
        ((0.2, 20), (0.5, 20), "ahead"),
        ((0.5, 20), (0.48, 20), "level"),
        ((0.5, 20), (0.01, 10), "behind"),
    ],
)
def test_a_target_that_is_not_reached(ours, rivals, standing):
    outcomes = {"midpoint": ours} | dict.fromkeys(contest.RIVALS, rivals)
    entries = [
        contest.Entry("", 0.01, "seconds", name, "", contest.Outcome(*own), []) for name, own in outcomes.items()
    ]
    assert standings.tally(entries, "seconds") == {standing: 1}


@pytest.fixture
def one_small_game(tmp_path, monkeypatch):
    """A folder with a matrix whose name looks like markup. The contest is on that game alone."""
    pytest.importorskip("matplotlib", reason="the validation extra is not installed")
    monkeypatch.setattr(games, "GENERATED", {})
    monkeypatch.setattr(contest, "RESTARTS", contest.RESTARTS[:2])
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
