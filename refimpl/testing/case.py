"""One call of a candidate, with its right answer."""

from dataclasses import dataclass
from typing import Any

from refimpl._core.arrays import Array

Inputs = dict[str, Any]
"""A candidate's arguments by name, in order. The step size is a float, and the others are arrays."""

Outputs = dict[str, Array]
"""A candidate's results by name, in order and in double precision."""

# The traits of a case that the verdict or the diagnosis looks at. Reports and files show them as they stand.
OFFSET = "a nonzero c"
AT_REST = "x = 0"
CUBIC = "a nonzero B"
SCALED = "very large or small inputs"
PLANES = "uncoupled planes"
COMPLEX = "a complex G"
DAMPED = "a damped A"
TWO_AXES = "two batch axes"


@dataclass(frozen=True, eq=False)
class Case:
    """A call and its right answer."""

    id: str
    inputs: Inputs
    expected: Outputs
    scales: dict[str, float]
    """The error of each output counts relative to its entry here."""
    error_bound: float | None
    """The bound on the error of ``expected``, where it is certified."""
    n: int
    """The number of unknowns."""
    level: float
    """Its row in the report. The stiffness lies at the level or below."""
    stiffness: float
    """η‖G‖₂."""
    traits: tuple[str, ...]
    step: int = 0
    """The place in a trajectory."""

    @property
    def step_size(self) -> float | None:
        """The one argument that is a number. A map that takes no step size has None."""
        return next((value for value in self.inputs.values() if isinstance(value, float)), None)

    @property
    def is_ordinary(self) -> bool:
        """Whether it turns a state of ordinary size. A solver's absolute tolerance does not spoil such a case."""
        return self.stiffness > 0 and SCALED not in self.traits and AT_REST not in self.traits
