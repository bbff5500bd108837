"""Adversarial instrumental variables with a neural critic. Run it with --tune to repeat the search for the rates.

A hidden cause moves both the treatment x and the outcome y, so regressing y on x gives the wrong curve. An
instrument z moves x alone, so the right curve g leaves a residual y − g(x) that no function of z can predict. The
critic f tries to predict it, and g tries to stop that:

    min over g, max over f of  mean((y − g(x))·f(z) − f(z)²/2).

See Dikkala, Lewis, Mackey and Syrgkanis, Minimax estimation of conditional moment models, NeurIPS 2020.
"""

import sys

import torch
from equal_time import Problem, report, tune, with_adam, with_midpoint
from torch import nn

SECONDS = 1.5
MIDPOINT_RATE = 10.0
ADAM_RATE = 0.3
ADAM_MOMENTUM = 0.5


def true_curve(x):
    return 1 + x - x**2 / 2


def powers(x):
    return torch.cat([x, x**2], dim=1)


def sample(count):
    z, hidden, noise = torch.randn(3, count, 1)
    x = z + hidden / 2
    y = true_curve(x) + hidden + noise / 4
    return z, x, y


def make_problem(seed):
    torch.manual_seed(seed)
    z, x, y = sample(1000)
    features = powers(x)
    curve = nn.Linear(2, 1)
    critic = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))

    def loss():
        prediction = critic(z)
        return ((y - curve(features)) * prediction - prediction**2 / 2).mean()

    def error():
        """The root mean square distance from the true curve. Sampling noise keeps it above zero."""
        return (curve(features) - true_curve(x)).square().mean().sqrt().item()

    return Problem(curve, critic, loss, error)


def main():
    torch.set_num_threads(1)
    if "--tune" in sys.argv:
        tune(make_problem, SECONDS)
        return
    ours = with_midpoint(make_problem(0), MIDPOINT_RATE, SECONDS, least_steps=40)
    report(ours, with_adam(make_problem(0), ADAM_RATE, ADAM_MOMENTUM, ours.seconds))

    torch.manual_seed(0)
    _, x, y = sample(1000)
    design = torch.cat([powers(x), torch.ones_like(x)], dim=1)
    regression = design @ torch.linalg.lstsq(design, y).solution
    biased = (regression - true_curve(x)).square().mean().sqrt().item()
    print(f"Plain regression has the error {biased:.2e}.")
    assert ours.error < biased / 3


if __name__ == "__main__":
    main()
