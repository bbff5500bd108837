"""The kinds of check. Each is one object that knows its cases, its candidate's signature and its mistakes."""

from refimpl.testing.kinds.discretization import Discretization
from refimpl.testing.kinds.gradients import CayleyGradients, StepGradients
from refimpl.testing.kinds.kind import Kind
from refimpl.testing.kinds.maps import Cayley, CayleyMap, UnitaryCayley
from refimpl.testing.kinds.nonlinear_steps import LinearlyImplicitStep, NonlinearStep
from refimpl.testing.kinds.steps import BilinearStep, Step, Trajectory
from refimpl.testing.kinds.stiefel import StiefelCayley

KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (
        Step(),
        BilinearStep(),
        Cayley(),
        CayleyMap(),
        UnitaryCayley(),
        StiefelCayley(),
        Discretization(),
        Trajectory(),
        LinearlyImplicitStep(),
        NonlinearStep(),
        StepGradients(),
        CayleyGradients(),
    )
}


def kind_named(name: str, eta: float | None = None) -> Kind:
    """The kind of that name. ``eta`` is the step size that is built into a ``cayley_map``."""
    if name not in KINDS:
        raise ValueError(f"Unknown kind {name!r}. Choose one of: {', '.join(KINDS)}.")
    if eta is None:
        return KINDS[name]
    if name != CayleyMap.name:
        raise ValueError(f"Only a cayley_map has a step size built in. Leave eta out for {name}.")
    return CayleyMap(float(eta))
