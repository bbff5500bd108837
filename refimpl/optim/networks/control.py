"""The step size for networks. It needs no trial steps, so it costs next to nothing.

In Adam's scaling each parameter moves by about η, whatever the size of the loss. Two limits hold η below the ceiling.
The first is on how far the players turn about each other in one step. It cannot serve alone: a discriminator that
has saturated answers no move, so the step would grow just when it does most harm. The second is on how far a weight
moves.
"""

from collections.abc import Sequence

import numpy as np

from refimpl.optim.formulas import blend, exponential_share
from refimpl.optim.networks.coupling import Response
from refimpl.optim.networks.layers import LayerMatrix
from refimpl.optim.saved_state import State

WARM_UP = 20
"""Over so many steps, η rises evenly from zero. Until then the metric rests on too few gradients."""

TURN = 0.25
"""The most that hω may be, which is a turn of 28° a step. Tuned steps had 0.17 to 0.27, on digits and on a mixture."""

MOVE = 0.1
"""The most that η may be, in units of 1/√inputs, which is how large the first weights of the widest layer are.

On digits with no penalty, twice this wrecks the run.
"""

PROBE_PERIOD = 20
"""The steps between measurements of ω, if the coupling takes no product anyway. They then add 3% to the work."""

FREQUENCY_DECAY = 0.99
"""Per step, of the running mean of ω. One minibatch's ω is too noisy to steer by."""


def warmed_up(eta: np.ndarray, state: State) -> np.ndarray:
    return eta * min(1, int(state["steps"]) / WARM_UP)


class Limits:
    """The two limits. ``every_step`` says whether ω comes free with the coupling."""

    entries = ("frequency",)

    def __init__(self, matrices: Sequence[LayerMatrix], every_step: bool) -> None:
        most_inputs = max((matrix.inputs for matrix in matrices), default=1)
        self.by_move = MOVE / most_inputs**0.5
        self._period = 1 if every_step else PROBE_PERIOD

    def known(self, ceiling: np.ndarray, state: State) -> np.ndarray:
        """The longest step that the measurements so far allow. With h = η/2, hω ≤ TURN is η ≤ 2·TURN/ω."""
        by_turn = 2 * TURN / state.get("frequency", np.zeros(1))
        return np.minimum(ceiling, np.minimum(by_turn, self.by_move))

    def measure(self, response: Response, state: State) -> None:
        """Take this step's ω into the mean, if it is time to. During the warm-up ω is far too large to count."""
        mean = state.get("frequency", np.zeros(1))
        earlier, since = divmod(int(state["steps"]) - WARM_UP, self._period)
        if earlier >= 0 and since == 0:
            mean = blend(mean, response.frequency, exponential_share(FREQUENCY_DECAY**self._period, earlier + 1))
        state["frequency"] = mean
