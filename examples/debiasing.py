"""Adversarial debiasing of a head on frozen features. Run it with --tune to repeat the search for the rates.

A classifier's head scores each example from the features of a frozen network. An adversary's head bets on which of
four groups get higher scores than the others. The classifier pays its usual loss, and the adversary's winnings:

    min over the head, max over the adversary of  cross-entropy + mean(score·adversary(group)).

At the equilibrium, the head is the best classifier among those that give every group the same mean score.
"""

import sys

import torch
from equal_time import Problem, report, tune, with_adam, with_midpoint
from torch import nn

SECONDS = 1.5
MIDPOINT_RATE = 1e6
ADAM_RATE = 0.03
ADAM_MOMENTUM = 0.0

GROUPS = 4


def make_problem(seed):
    torch.manual_seed(seed)
    groups = nn.functional.one_hot(torch.randint(GROUPS, (1000,))).float()
    # The group shifts the inputs, and through them the label, so a plain classifier treats the groups differently.
    inputs = torch.randn(1000, 8) + groups @ torch.randn(GROUPS, 8) / 2
    labels = torch.bernoulli(torch.sigmoid(inputs @ torch.randn(8, 1)))
    with torch.no_grad():
        features = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 32), nn.Tanh())(inputs)
    centred_groups = groups - groups.mean(dim=0)
    head = nn.Linear(32, 1)
    adversary = nn.Linear(GROUPS, 1, bias=False)

    def loss():
        scores = head(features)
        winnings = (scores * adversary(centred_groups)).mean()
        return nn.functional.binary_cross_entropy_with_logits(scores, labels) + winnings

    def error():
        """The norm of both gradients. The adversary's holds the gaps between the groups' mean scores."""
        gradients = torch.autograd.grad(loss(), [*head.parameters(), *adversary.parameters()])
        return torch.cat([gradient.flatten() for gradient in gradients]).norm().item()

    return Problem(head, adversary, loss, error)


def main():
    torch.set_num_threads(1)
    if "--tune" in sys.argv:
        tune(make_problem, SECONDS)
        return
    problem = make_problem(0)
    at_start = problem.error()
    ours = with_midpoint(problem, MIDPOINT_RATE, SECONDS, least_steps=20)
    report(ours, with_adam(make_problem(0), ADAM_RATE, ADAM_MOMENTUM, ours.seconds))
    print(f"Both started from the error {at_start:.2e}.")
    assert ours.error < at_start / 30


if __name__ == "__main__":
    main()
