"""The README and the page of results say what validation/results holds.

The README's tables are generated. Here they are read back, and worked out again without the code that wrote them.
The sentences that interpret the results are written by hand, and each is held to the runs that it speaks of.
"""

import itertools
import re
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from validation import pages, storage
from validation.experiments.statistics import paired_p_value

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")
PROSE = " ".join((README + (ROOT / "docs" / "results.md").read_text("utf-8")).split())
NUMBER = r"\d[\d.]*(?:e[-+]\d+)?"


def table(heading):
    """The cells of the rows of the README's table that starts with this heading."""
    lines = README[README.index(f"| {heading}") :].partition("\n\n")[0].splitlines()
    return [line.strip("| ").split(" | ") for line in lines[2:]]


def numbers(cell):
    return [float(number) for number in re.findall(NUMBER, cell)]


class Task:
    """A recorded table, with its own statistics."""

    def __init__(self, experiment, name):
        self.result = recorded(experiment)["tasks"][name]
        self.rivals = [method for method in self.result["scores"] if not method.startswith("midpoint")]
        self.ours = [method for method in self.result["scores"] if method.startswith("midpoint")]

    def scores(self, method):
        return np.array([np.inf if score is None else score for score in self.result["scores"][method]])

    def median(self, method):
        return np.median(self.scores(method))

    def figures(self, name, *methods):
        return np.array([run[name] or 0 for method in methods for run in self.result["runs"][method]])

    def diverged(self, *methods):
        return sum(self.result["scores"][method].count(None) for method in methods)

    def differ(self, first, second):
        """Whether fewer than 5% of the changes of sign give so large a difference."""
        logs = np.log(np.minimum([self.scores(first), self.scores(second)], 1e9))
        signs = np.array(list(itertools.product((1, -1), repeat=logs.shape[1])))
        totals = abs(signs @ (logs[0] - logs[1]))
        return np.mean(totals >= totals[0] * (1 - 1e-12)) < 0.05

    def beats(self, first, *others):
        return all(self.median(first) < self.median(other) and self.differ(first, other) for other in others)

    def gain(self, first, second):
        return self.median(second) / self.median(first)

    def cost_in_adam_steps(self, method="midpoint", adam="adam"):
        return np.median(self.figures("steps", adam)) / np.median(self.figures("steps", method))


class TimedTask(Task):
    """Its scores are the seconds until a run's residual is within 1.5 times the midpoint's final one."""

    def scores(self, method):
        times = []
        for run, ours in zip(self.result["runs"][method], super().scores("midpoint"), strict=True):
            curves = run["curves"]
            there = np.minimum(curves["last"], curves["average"]) <= 1.5 * ours
            times.append(np.array(curves["seconds"])[there].min(initial=np.inf))
        return np.array(times)


recorded = cache(storage.recorded)
POOLED = Task("heads", "mnist")
FRESH = Task("heads", "mnist_fresh")
POLICY = Task("heads", "policy")
POOLED_TIME = TimedTask("heads", "mnist")
POLICY_TIME = TimedTask("heads", "policy")
CLEAN = Task("rnn", "clean")
EPOCHS = Task("rnn", "clean_epochs")
NOISY = Task("rnn", "noisy")
LASER = Task("rnn", "laser")
GAN = Task("gan", "mnist")
RING = Task("mixture", "ring")
GAN_CEILINGS = Task("gan", "ceilings")
RING_CEILINGS = Task("mixture", "ceilings")


def test_the_readme_is_up_to_date():
    assert pages.filled(README) == README, "run python -m validation pages"


def test_the_readme_counts_the_claims_and_names_each_failure():
    rows = recorded("claims")["claims"][1:]
    names = {row[0] for row in rows}
    failing = {row[0] for row in rows if row[-1] != "holds"}
    stated = re.search(r"Of the (\d+) \[claims\].*? (\d+) hold", README)
    assert (int(stated[1]), int(stated[2])) == (len(names), len(names - failing))
    assert set(re.findall(r"\*\*(\w+) (?:fails|holds only partly)\*\*", README)) == failing
    (contest,) = [row[4] for row in rows if row[0] == "P4"]
    assert re.findall(r"(\d+) of (\d+) by", README) == re.findall(r"(\d+)/(\d+) by", contest)


def test_p4s_verdict_and_what_the_pages_say_of_it_follow_from_its_table():
    _, *rows = recorded("claims")["contest"]
    ((*_, measured, word),) = [row for row in recorded("claims")["claims"] if row[0] == "P4"]
    by_products = {(row[0], float(row[1])): row[3] for row in rows}
    by_seconds = {(row[0], float(row[1])): row[5] for row in rows}
    leads = [list(standings.values()).count("ahead") for standings in (by_products, by_seconds)]
    assert [int(count) for count in re.findall(r"(\d+)/22", measured)] == leads
    assert word == "FAILS"
    assert leads[1] <= len(rows) / 2 < leads[0]
    assert all(row[-1].startswith("alt") for row in rows)

    easy = {"dense, condition 2", "sparse, 10,000 unknowns", "ash219"}
    for game, _, products, *_ in rows:
        if game in easy:
            ours, _, alternating = numbers(products)
            assert alternating / ours == pytest.approx(1, abs=0.35)
    assert [standing for (game, _), standing in by_seconds.items() if game in easy].count("BEHIND") == 5
    games = {game for game, _ in by_seconds}
    assert [by_seconds[game, 1e-2] for game in games].count("BEHIND") == 9
    assert [by_products[game, 1e-2] for game in games].count("BEHIND") == 4
    assert [by_seconds[game, 1e-6] for game in games - easy].count("ahead") == 7
    assert all(by_products[game, 1e-6] != "BEHIND" for game in games - easy)


def test_each_verdict_of_the_readme_is_against_the_strongest_rival():
    expected = [(task, "midpoint", task.rivals) for task in (POOLED_TIME, POLICY_TIME, FRESH, CLEAN, NOISY, LASER)]
    expected += [(GAN, "midpoint", GAN.rivals), (GAN, "midpoint_no_penalty", GAN.rivals)]
    expected += [(RING, "midpoint", RING.rivals)]
    for row, (task, ours, rivals) in zip(table("Experiment"), expected, strict=True):
        _, verdict, our_score, rival_score, _ = row
        strongest = min(rivals, key=task.median)
        assert float(our_score) == pytest.approx(task.median(ours), rel=5e-3, abs=0)
        assert numbers(rival_score)[0] == pytest.approx(task.median(strongest), rel=5e-3, abs=0)
        assert ("Win" in verdict) == task.beats(ours, strongest)
        assert ("Loss" in verdict) == task.beats(strongest, ours)


def size(case):
    return numbers(case.replace(",", ""))[0]


SPEEDS = [
    ("One step on a built game", lambda case: True),
    ("Building a game and stepping", lambda case: True),
    ("A Stepper against a stored R", lambda case: size(case) == 200),
    ("One cayley", lambda case: True),
    ("Batched cayley", lambda case: size(case) > 1000),
    ("PyTorch cayley", lambda case: size(case) >= 64),
    ("Matrix-free step", lambda case: size(case) >= 200_000),
    ("Dense two-player step", lambda case: size(case) >= 2000),
    ("oracle.step", lambda case: size(case) >= 200),
    ("solve$", lambda case: True),
    ("solve, dense and square", lambda case: True),
    ("solve within a box", lambda case: True),
    ("Dense step", lambda case: True),
]


@pytest.mark.parametrize(("column", "name"), [(1, "bench-numba"), (2, "bench-numpy"), (3, "bench-cupy")])
def test_each_speed_of_the_readme_is_against_the_fastest_peer(column, name):
    for cells, (title, covers) in zip(table("Call, in float64")[:-1], SPEEDS, strict=True):
        leads = {}
        for row in recorded(name)["rows"]:
            if re.match(title, row["group"]) and covers(row["case"]) and "float32" not in row["case"]:
                peers = [seconds for runner, seconds in row["seconds"].items() if runner not in ("ours", "copy")]
                leads.setdefault(row["case"], []).append(min(peers) / row["seconds"]["ours"])
        least = [min(own) for own in leads.values()]
        stated = numbers(cells[column])
        if least:
            assert [stated[0], stated[-1]] == pytest.approx([min(least), max(least)], rel=0.05)
        else:
            assert cells[column] == "not run"


def test_the_readmes_figure_for_nash_is_against_the_best_peer_of_each_game():
    games = recorded("bench-nash")["large"]
    leads = [min(peer["seconds"] for peer in game["peers"].values()) / game["seconds"] for game in games]
    stated = numbers(table("Call, in float64")[-1][1])
    assert stated == pytest.approx([min(leads), max(leads), np.exp(np.mean(np.log(leads)))], rel=0.05)


def fail_a_claim(result):
    result["claims"][1][-1] = "FAILS"


def let_adam_win(result):
    scores = result["tasks"]["clean"]["scores"]
    scores["adam"] = [score / 1000 for score in scores["midpoint"]]


def speed_up_the_peers(result):
    for row in result["rows"]:
        row["seconds"][row["peer"]] = row["seconds"]["ours"] / 4


@pytest.mark.parametrize(
    ("name", "change", "news"),
    [
        ("claims", fail_a_claim, "**M1 fails**"),
        ("rnn", let_adam_win, "(squared error) | **Loss**"),
        ("bench-numba", speed_up_the_peers, "n = 2 to 32 | 0.25 ("),
    ],
)
def test_other_results_give_another_readme(name, change, news, tmp_path, monkeypatch):
    shutil.copytree(storage.RESULTS, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(storage, "RESULTS", tmp_path)
    result = storage.recorded(name)
    change(result)
    storage.save(tmp_path / f"{name}.json", result)
    assert news not in README
    assert news in pages.filled(README)


def prediction_error(task, method):
    return np.median(task.figures("prediction_error", method))


def best_within(method, checkpoints):
    """Each seed's best score on MNIST's validation data, up to a checkpoint."""
    curves = [run["curves"] for run in GAN.result["runs"][method]]
    return [min(own["last"][:checkpoints] + own["average"][:checkpoints]) for own in curves]


def median_curve(method):
    return np.median([run["curves"]["average"] for run in GAN.result["runs"][method]], axis=0)


SENTENCES = {
    # Heads
    "Both solvers and the midpoint end at the level of rounding": lambda: all(
        task.median(method) < level
        for task, level in ((POOLED, 1e-13), (POLICY, 2e-11))
        for method in ("midpoint", "direct", "least_squares")
    ),
    "`direct` is there 7 times sooner on MNIST, and 11 times sooner on policy evaluation": lambda: (
        [round(task.gain("direct", "midpoint")) for task in (POOLED_TIME, POLICY_TIME)] == [7, 11]
    ),
    "the direct solve wins too**, in the residual and in the prediction error": lambda: (
        FRESH.beats("direct", "midpoint")
        and (FRESH.figures("prediction_error", "direct") < FRESH.figures("prediction_error", "midpoint")).all()
    ),
    "The midpoint is level with `least_squares`, and leads `extra_adam` by 1.2 times": lambda: (
        not FRESH.differ("midpoint", "least_squares") and round(FRESH.gain("midpoint", "extra_adam"), 1) == 1.2
    ),
    "We beat the explicit methods": lambda: FRESH.beats("midpoint", "gda", "extragradient", "extra_adam"),
    "the midpoint is behind both `extra_adam` and `extragradient`": lambda: all(
        FRESH.beats(rival, "midpoint_no_restart") for rival in ("extra_adam", "extragradient")
    ),
    "On the pool it is the linear solve that earns the lead, and restarts take it the rest of the way": lambda: all(
        task.gain("midpoint_no_restart", "extragradient") > 1e4 and task.beats("midpoint", "midpoint_no_restart")
        for task in (POOLED, POLICY)
    ),
    "the exact equilibrium predicts worse than any run that stops far short of it": lambda: all(
        prediction_error(task, method) < prediction_error(POOLED, "direct")
        for task in (POOLED, FRESH)
        for method in task.ours + task.rivals
        if task.median(method) > 1e-3
    ),
    "the value error stays near 0.02": lambda: all(
        0.015 < np.median(POLICY.figures("value_error", method)) < 0.025 for method in (*POLICY.ours, "direct")
    ),
    # RNN
    "whose median is 9 times lower, though not significantly": lambda: (
        round(CLEAN.gain("least_squares", "midpoint")) == 9 and not CLEAN.differ("midpoint", "least_squares")
    ),
    "puts both over five orders of magnitude ahead of Adam": lambda: all(
        CLEAN.gain(method, "adam") > 1e5 for method in ("midpoint", "least_squares")
    ),
    "Restarts are worth nearly four of ours": lambda: 5e3 < CLEAN.gain("midpoint", "midpoint_no_restart") < 1e4,
    "the midpoint leads both rows of `least_squares` by 3%": lambda: all(
        NOISY.beats("midpoint", rival) and round(NOISY.gain("midpoint", rival), 2) == 1.03
        for rival in ("least_squares", "least_squares_lsmr")
    ),
    "By only 3%": lambda: round(NOISY.gain("midpoint", min(NOISY.rivals, key=NOISY.median)), 2) == 1.03,
    "Noise takes most of the gain from curvature away": lambda: 1 < NOISY.gain("midpoint", "adam") < 2,
    "the midpoint is level with `least_squares` and with Adam": lambda: (
        not any(LASER.differ("midpoint", rival) for rival in ("least_squares", "least_squares_lsmr", "adam"))
    ),
    "The seeds differ more than the methods do": lambda: (
        LASER.scores("midpoint").max() / LASER.scores("midpoint").min() > LASER.gain("least_squares", "gda")
    ),
    "That keeps W orthogonal to rounding": lambda: (
        EPOCHS.figures("orthogonality_defect", "midpoint_cayley", "adam_cayley").max() < 1e-13
    ),
    "the midpoint then fits less well": lambda: EPOCHS.beats("midpoint", "midpoint_cayley"),
    "a midpoint step takes about twice as long as Adam's": lambda: round(CLEAN.cost_in_adam_steps()) == 2,
    # GAN on MNIST
    "With R1, the midpoint beats every rival": lambda: GAN.beats("midpoint", *GAN.rivals),
    "ends 1.5 times lower than the strongest, which is SOAP": lambda: (
        min(GAN.rivals, key=GAN.median) == "soap_r1" and round(GAN.gain("midpoint", "soap_r1"), 1) == 1.5
    ),
    "passed SOAP's final median by half time, though not significantly": lambda: (
        np.median(best_within("midpoint", 3)) < np.median(best_within("soap_r1", 6))
        and paired_p_value(np.log(best_within("midpoint", 3)) - np.log(best_within("soap_r1", 6))) >= 0.05
    ),
    "On plain Adam it already beats every rival": lambda: GAN.beats("midpoint_no_coupling", *GAN.rivals),
    "The coupling and its control add a factor of 1.2": lambda: (
        GAN.beats("midpoint", "midpoint_no_coupling") and round(GAN.gain("midpoint", "midpoint_no_coupling"), 1) == 1.2
    ),
    "the midpoint is level with Adam and SOAP with R1": lambda: (
        not any(GAN.differ("midpoint_no_penalty", rival) for rival in ("adam_r1", "soap_r1"))
    ),
    "without it the distance is 1.9 times larger": lambda: (
        GAN.beats("midpoint_no_penalty", "midpoint_no_penalty_no_coupling")
        and round(GAN.gain("midpoint_no_penalty", "midpoint_no_penalty_no_coupling"), 1) == 1.9
    ),
    "grows in the second half of the run": lambda: (
        np.diff(median_curve("midpoint_no_penalty_no_coupling")[2:]) > 0
    ).all(),
    "No run with a high ceiling diverges or collapses": lambda: (
        GAN_CEILINGS.figures("modes", *GAN_CEILINGS.ours).min() > 5
    ),
    "ends 2.7 times higher than the product does": lambda: (
        round(GAN_CEILINGS.gain("midpoint_eta_100", "midpoint_eta_1"), 1) == 2.7
    ),
    # Mixture
    "SOAP beats the midpoint": lambda: RING.beats("soap_r1", "midpoint"),
    "misplaces 14% more samples": lambda: round(RING.gain("soap_r1", "midpoint"), 2) == 1.14,
    "It misplaces 3 times fewer than Adam, and 2.6 times fewer than Muon": lambda: (
        [round(RING.gain("midpoint", rival), 1) for rival in ("adam_r1", "muon_r1")] == [3, 2.6]
    ),
    "cover all eight modes on every seed, with and without R1": lambda: RING.figures("modes", *RING.ours).min() == 8,
    "The coupling earns nothing here": lambda: (
        not (
            RING.beats("midpoint", "midpoint_no_coupling")
            or RING.beats("midpoint_no_penalty", "midpoint_no_penalty_no_coupling")
        )
    ),
    "A step of ours costs 1.5 of Adam's here, and 1.3 on MNIST": lambda: (
        [round(task.cost_in_adam_steps(adam="adam_r1"), 1) for task in (RING, GAN)] == [1.5, 1.3]
    ),
    "With the high ceilings, too, every run covers all eight modes": lambda: (
        RING_CEILINGS.figures("modes", *RING_CEILINGS.ours).min() == 8
    ),
}


@pytest.mark.parametrize("sentence", SENTENCES)
def test_each_sentence_about_the_experiments_is_true(sentence):
    assert sentence in PROSE
    assert SENTENCES[sentence]()
