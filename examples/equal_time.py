"""What the two adversarial examples share: training with Midpoint and with Adam for the same time, and tuning both.

Time is the processor time of one thread, so that other programs on the machine hardly change the comparison.
"""

import itertools
import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from numerics.torch import Midpoint

TUNING_SEEDS = (1, 2)
"""The examples print a run of seed 0."""

MIDPOINT_RATES = (0.1, 0.3, 1, 3, 10, 100, 1e3, 1e4, 1e5, 1e6)
ADAM_RATES = (1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3)
ADAM_MOMENTA = (0.0, 0.5, 0.9)


class Problem(NamedTuple):
    first: torch.nn.Module
    second: torch.nn.Module
    loss: Callable[[], torch.Tensor]
    """The first player minimises it, and the second maximises it."""
    error: Callable[[], float]
    """By which the result is judged."""


class Run(NamedTuple):
    error: float
    steps: int
    seconds: float


def with_midpoint(problem: Problem, lr: float, seconds: float, least_steps: int = 1) -> Run:
    """Train at the default options, and judge the average."""
    optimizer = Midpoint(problem.first, problem.second, lr)
    steps = 0
    start = time.process_time()
    while steps < least_steps or time.process_time() - start < seconds:
        optimizer.step(problem.loss)
        steps += 1
    spent = time.process_time() - start
    with optimizer.averaged():
        return Run(problem.error(), steps, spent)


def with_adam(problem: Problem, lr: float, momentum: float, seconds: float) -> Run:
    """Adam is judged by the better of its last iterate and its average over the second half, which costs no time."""
    groups = [{"params": problem.first.parameters()}, {"params": problem.second.parameters(), "maximize": True}]
    optimizer = torch.optim.Adam(groups, lr, betas=(momentum, 0.999), fused=True)
    parameters = [*problem.first.parameters(), *problem.second.parameters()]
    late_iterates = []
    steps = 0
    spent = 0.0
    while spent < seconds:
        start = time.process_time()
        optimizer.zero_grad()
        problem.loss().backward()
        optimizer.step()
        spent += time.process_time() - start
        steps += 1
        if spent > seconds / 2:
            late_iterates.append(parameters_to_vector(parameters).detach())
    error_of_last = problem.error()
    vector_to_parameters(torch.stack(late_iterates).mean(dim=0), parameters)
    return Run(min(error_of_last, problem.error()), steps, spent)


def report(ours: Run, adam: Run) -> None:
    for name, run in (("Midpoint", ours), ("Adam", adam)):
        print(f"{name:<9} error {run.error:.2e} after {run.steps:,} steps in {run.seconds:.1f} s")
    verdict = "wins" if ours.error < adam.error else "loses"
    print(f"Midpoint {verdict}: its error is {ours.error / adam.error:.3g} times Adam's.")


def tune(make_problem: Callable[[int], Problem], seconds: float) -> None:
    """Print the geometric mean of the error over the tuning seeds, for every setting of each optimiser."""

    def score(train: Callable[..., Run], *setting: float) -> float:
        errors = [train(make_problem(seed), *setting, seconds).error for seed in TUNING_SEEDS]
        return statistics.geometric_mean(errors) if all(map(math.isfinite, errors)) else math.inf

    for lr in MIDPOINT_RATES:
        print(f"Midpoint lr={lr:g}: {score(with_midpoint, lr):.2e}", flush=True)
    for lr, momentum in itertools.product(ADAM_RATES, ADAM_MOMENTA):
        print(f"Adam lr={lr:g} momentum={momentum:g}: {score(with_adam, lr, momentum):.2e}", flush=True)
