"""A recurrent network with an orthogonal recurrence learns to recall a symbol after 40 steps of noise.

An orthogonal matrix neither shrinks nor stretches the state, so the symbol and its gradient both survive the wait.
``Cayley`` keeps the weight orthogonal under any optimiser.
"""

import torch
from torch import nn
from torch.nn.utils import parametrize

from numerics.torch import Cayley

SYMBOLS = 4
DELAY = 40
HIDDEN = 16


def sample(count):
    """Sequences whose first input is the symbol, and whose other inputs are noise in a channel of its own."""
    symbols = torch.randint(SYMBOLS, (count,))
    inputs = torch.zeros(1 + DELAY, count, SYMBOLS + 1)
    inputs[0, :, :SYMBOLS] = nn.functional.one_hot(symbols, SYMBOLS)
    inputs[1:, :, SYMBOLS] = torch.randn(DELAY, count)
    return inputs, symbols


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.read = nn.Linear(SYMBOLS + 1, HIDDEN, bias=False)
        self.recur = parametrize.register_parametrization(nn.Linear(HIDDEN, HIDDEN, bias=False), "weight", Cayley())
        self.answer = nn.Linear(HIDDEN, SYMBOLS)

    def forward(self, inputs):
        state = torch.zeros(inputs.shape[1], HIDDEN)
        # Inside this block the weight is computed once, and not once for each time step.
        with parametrize.cached():
            for drive in self.read(inputs):
                state = torch.tanh(self.recur(state) + drive)
        return self.answer(state)


def main():
    torch.manual_seed(0)
    network = Network()
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(150):
        inputs, symbols = sample(64)
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(inputs), symbols).backward()
        optimizer.step()

    inputs, symbols = sample(1000)
    accuracy = (network(inputs).argmax(dim=1) == symbols).float().mean().item()
    weight = network.recur.weight
    defect = (weight.T @ weight - torch.eye(HIDDEN)).abs().max().item()
    print(f"It recalls {accuracy:.1%} of the symbols, and max|WᵀW − I| is {defect:.1e}.")
    assert accuracy > 0.95
    assert defect < 1e-5


if __name__ == "__main__":
    main()
