"""How the noise of minibatches makes a large step size harmful.

The game is linear instrumental variables with a linear critic, whose equilibrium is known. A long step solves the
game of its own minibatch, so it lands on that minibatch's equilibrium. For each step size, this prints the distance
of the averaged estimate from the whole sample's, relative to the latter's norm, as the median over the seeds.
"""

import statistics
import sys

import torch

from numerics.torch import Midpoint

SAMPLES = 2000
UNKNOWNS = 4
MINIBATCH = 8


def error(seed, lr, batch_size, steps):
    torch.manual_seed(seed)
    Z, hidden = torch.randn(2, SAMPLES, UNKNOWNS, dtype=torch.float64)
    X = Z + hidden
    y = X.sum(dim=1) + hidden.sum(dim=1)
    exact = torch.linalg.solve(Z.T @ X, Z.T @ y)

    estimate = torch.zeros(UNKNOWNS, dtype=torch.float64, requires_grad=True)
    critic = torch.zeros(UNKNOWNS, dtype=torch.float64, requires_grad=True)

    def loss():
        rows = torch.randperm(SAMPLES)[:batch_size]
        prediction = Z[rows] @ critic
        return ((y[rows] - X[rows] @ estimate) * prediction - prediction**2 / 2).mean()

    optimizer = Midpoint([estimate], [critic], lr)
    for _ in range(steps):
        optimizer.step(loss)
    with optimizer.averaged():
        return ((estimate - exact).norm() / exact.norm()).item()


def main():
    torch.set_num_threads(1)
    quick = "--quick" in sys.argv
    rates = (0.3, 10) if quick else (0.1, 0.3, 1, 10)
    seeds = range(1 if quick else 5)
    steps = 40 if quick else 200
    print(f"{'η':>5} {'all samples':>12} {f'batches of {MINIBATCH}':>14}")
    errors = {}
    for lr in rates:
        for batch_size in (SAMPLES, MINIBATCH):
            errors[lr, batch_size] = statistics.median(error(seed, lr, batch_size, steps) for seed in seeds)
        print(f"{lr:>5g} {errors[lr, SAMPLES]:>12.2g} {errors[lr, MINIBATCH]:>14.2g}", flush=True)
    assert errors[10, SAMPLES] < errors[0.3, SAMPLES]
    assert errors[10, MINIBATCH] > errors[0.3, MINIBATCH]


if __name__ == "__main__":
    main()
