"""Judging inputs and outputs that the user already has."""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from refimpl import oracle
from refimpl._core import inputs
from refimpl._core.arrays import Array
from refimpl.testing.case import OFFSET, Case, Inputs, Outputs
from refimpl.testing.checking import written_out
from refimpl.testing.checks import asserting
from refimpl.testing.diagnosis import diagnose
from refimpl.testing.drafts import LEVELS, error_scale, spectral_norm
from refimpl.testing.fitting import Probe
from refimpl.testing.kinds import KINDS, Kind
from refimpl.testing.kinds.kind import certified_map, certified_step
from refimpl.testing.kinds.steps import step_scale
from refimpl.testing.libraries import to_numpy
from refimpl.testing.mistakes import Finding, Mistake, carried_to_offsets
from refimpl.testing.outcome import Answer, Outcome
from refimpl.testing.precision import FLOAT64, PRECISIONS, Precision, dtype_name, precision_of
from refimpl.testing.problem import Part, Problem, distance
from refimpl.testing.report import Report
from refimpl.testing.scope import Scope
from refimpl.testing.tolerance import Tolerance, tells_apart
from refimpl.testing.verdict import MOST_TELLING

WIDEST_TOLERANCE = 0.25
"""However stiff a step is, an output that is off by more than this does not pass."""

MOST_ASYMMETRY = 0.02
"""In a 16-bit format, the package's usual tolerance for skewness would let any matrix through."""

LIKENESS = 5
"""An output shows a mistake if it is this many times nearer to that mistake's answer than to the right one."""

MOST_TRIED = 16
"""The mistakes are tried on this many of a batch's matrices."""

Index = tuple[int, ...]


def verify_cayley(G: ArrayLike, eta: ArrayLike, R: ArrayLike, *, dtype: object = None) -> Report:
    """Say whether R is the Cayley transform (I + hG)⁻¹(I − hG) of G, where h = η/2.

    Parameters
    ----------
    G : array, shape (..., n, n)
        Matrices that are skew up to the rounding of ``dtype``. Any array may be NumPy's, PyTorch's, JAX's or CuPy's.
    eta : float or array, shape (...)
        The step sizes. They may be negative, as in the report of :func:`check_cayley_map`.
    R : array, shape (..., n, n)
        The outputs to be judged. The inputs broadcast to their batch shape.
    dtype : dtype or str, optional
        The precision in which R was computed. It defaults to R's own.

    Returns
    -------
    Report
        ``worst`` is the index of the worst matrix, and ``error`` and ``tolerance`` are its own.

    Examples
    --------
    >>> import numpy as np
    >>> J = np.array([[0.0, 1], [-1, 0]])
    >>> R = np.array([[0.6, -0.8], [0.8, 0.6]])
    >>> verify_cayley(J, 1.0, R).passed
    True
    >>> report = verify_cayley(J, 1.0, [R, R.T, R])
    >>> report.passed, report.worst
    (False, (1,))
    """
    precision = _precision(R, dtype)
    generators = _generators(G, precision)
    n = generators.shape[-1]
    outputs = _outputs(R, "R", (n, n))
    batch = outputs.shape[:-2]
    generators = _spread(generators, "G", batch, (n, n))
    etas = _spread(_finite(eta, "eta"), "eta", batch, ())

    def answer_at(index: Index) -> Answer:
        arguments = {"G": generators[index], "eta": float(etas[index])}
        expected, bound = certified_map(generators[index], float(etas[index]))
        return Answer.of(_case(index, arguments, {"R": expected}, math.sqrt(n), bound, ()), {"R": outputs[index]})

    return _verify(KINDS["cayley"], precision, batch, answer_at)


def verify_step(
    G: ArrayLike, c: ArrayLike | None, x: ArrayLike, eta: ArrayLike, x_next: ArrayLike, *, dtype: object = None
) -> Report:
    """Say whether ``x_next`` is the midpoint step from x on the field F(x) = Gx + c.

    Parameters
    ----------
    G : array, shape (..., n, n)
        Matrices that are skew up to the rounding of ``dtype``. Any array may be NumPy's, PyTorch's, JAX's or CuPy's.
    c : array, shape (..., n), or None
        The constant terms. None stands for zero.
    x : array, shape (..., n)
        The states before the step.
    eta : float or array, shape (...)
        The step sizes.
    x_next : array, shape (..., n)
        The outputs to be judged. The inputs broadcast to their batch shape.
    dtype : dtype or str, optional
        The precision in which ``x_next`` was computed. It defaults to its own.

    Returns
    -------
    Report
        ``worst`` is the index of the worst step, and ``error`` and ``tolerance`` are its own.

    Examples
    --------
    >>> verify_step([[0, 1], [-1, 0]], None, [1, 0], 1.0, [0.6, -0.8]).mistakes
    ('reversed_sign',)
    """
    precision = _precision(x_next, dtype)
    generators = _generators(G, precision)
    n = generators.shape[-1]
    outputs = _outputs(x_next, "x_next", (n,))
    batch = outputs.shape[:-1]
    generators = _spread(generators, "G", batch, (n, n))
    offsets = _spread(np.zeros(n) if c is None else _finite(c, "c"), "c", batch, (n,))
    states = _spread(_finite(x, "x"), "x", batch, (n,))
    etas = _spread(_finite(eta, "eta"), "eta", batch, ())

    def answer_at(index: Index) -> Answer:
        arguments = {"G": generators[index], "c": offsets[index], "x": states[index], "eta": float(etas[index])}
        expected, bound = certified_step(generators[index], offsets[index], states[index], float(etas[index]))
        scale = error_scale(step_scale(states[index], expected), precision)
        traits = (OFFSET,) if offsets[index].any() else ()
        return Answer.of(_case(index, arguments, {"x": expected}, scale, bound, traits), {"x": outputs[index]})

    return _verify(KINDS["step"], precision, batch, answer_at)


assert_verify_cayley = asserting(verify_cayley)
assert_verify_step = asserting(verify_step)


# Reading the user's arrays


def _own_precision(value: object) -> Precision:
    """Lists and integers count as float64."""
    return PRECISIONS.get(dtype_name(getattr(value, "dtype", None) or to_numpy(value).dtype), FLOAT64)


def _precision(outputs: object, dtype: object) -> Precision:
    return _own_precision(outputs) if dtype is None else precision_of(dtype)


def _real(value: object, name: str) -> Array:
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Fill them first.")
    array = to_numpy(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a dense array of real numbers, but has dtype {array.dtype}.")
    return array.astype(float)


def _finite(value: object, name: str) -> Array:
    array = _real(value, name)
    inputs.finite_peak(array, name)
    return array


def _generators(G: object, precision: Precision) -> Array:
    """The skew parts of G. Its asymmetry may be that of the coarser of its own precision and the declared one."""
    matrices = _finite(G, "G")
    inputs.require_square(matrices.shape)
    if matrices.shape[-1] > oracle.MOST_UNKNOWNS:
        raise ValueError(f"The oracle takes at most {oracle.MOST_UNKNOWNS} unknowns, not {matrices.shape[-1]}.")
    eps = max(precision.eps, _own_precision(G).eps)
    tolerance = min(inputs.SKEW_TOLERANCE * eps, MOST_ASYMMETRY)
    transposed = matrices.swapaxes(-1, -2)
    excess = abs(matrices + transposed) - tolerance * abs(matrices).max(axis=(-2, -1), keepdims=True)
    if (excess > 0).any():
        *batch, i, j = map(int, np.unravel_index(excess.argmax(), excess.shape))
        raise ValueError(
            f"G is not skew-symmetric in {precision.name}: G{[*batch, i, j]} = {matrices[*batch, i, j]:.15g} and "
            f"G{[*batch, j, i]} = {matrices[*batch, j, i]:.15g}. If it was made in a coarser format, pass that as "
            "dtype. If your code takes the skew part of it, pass that skew part."
        )
    return (matrices - transposed) / 2


def _outputs(value: object, name: str, shape: tuple[int, ...]) -> Array:
    """Outputs that are not finite are wrong answers, not bad input."""
    array = _real(value, name)
    if array.shape[-len(shape) :] != shape or not array.size:
        raise ValueError(f"{name} has shape {array.shape}, but G calls for one or more arrays of shape {shape}.")
    return array


def _spread(array: Array, name: str, batch: Index, shape: tuple[int, ...]) -> Array:
    """One input for each output."""
    message = f"{name} has shape {array.shape}, which does not fit the outputs. They call for shape {batch + shape}."
    if shape and array.shape[-len(shape) :] != shape:
        raise ValueError(message)
    try:
        return np.broadcast_to(array, batch + shape)
    except ValueError:
        raise ValueError(message) from None


# Judging them


def _case(
    index: Index, arguments: Inputs, expected: Outputs, scale: float, bound: float, traits: tuple[str, ...]
) -> Case:
    G = arguments["G"]
    stiffness = abs(arguments["eta"]) * spectral_norm(G)
    level = LEVELS[min(bisect.bisect_left(LEVELS, stiffness), len(LEVELS) - 1)]
    scales = dict.fromkeys(expected, scale)
    return Case(str(list(index)), arguments, expected, scales, bound, len(G), level, stiffness, traits)


def _verify(kind: Kind, precision: Precision, batch: Index, answer_at: Callable[[Index], Answer]) -> Report:
    tolerance = Tolerance(precision)
    indices = {}
    outcomes = []
    for index in np.ndindex(batch):
        answer = answer_at(index)
        indices[answer.case.id] = index
        outcomes.append(Outcome(answer, min(tolerance.allowed(answer.case), WIDEST_TOLERANCE), judged=True))

    with np.errstate(all="ignore"):
        findings = diagnose(kind, Scope(precision), outcomes)
        if not findings:
            outcomes, findings = _with_likeness_test(kind, precision, outcomes)
        unseen = () if findings else _indistinguishable(kind, outcomes)
    failed = [outcome for outcome in outcomes if outcome.failed]
    if failed and all(WIDEST_TOLERANCE < outcome.error <= tolerance.allowed(outcome.case) for outcome in failed):
        text = f"The failing steps are so stiff that rounding in {precision.name} alone may leave no right digit."
        findings.append(Finding("too_stiff", text))

    def code_for(failing: Outcome) -> str:
        place = f" at index {failing.case.id} of the batch" if batch else ""
        return written_out(kind, outcomes, failing) or f"# Your own inputs{place}."

    report = Report.of(kind, Scope(precision), outcomes, findings, code_for)
    return replace(report, worst=indices[str(report.worst)], indistinguishable=unseen)


def _essential_mistakes(kind: Kind, problem: Problem) -> list[Mistake]:
    essential = [wrong for wrong in kind.mistakes if wrong.essential]
    wrong_maps = [wrong for wrong in essential if wrong.part is Part.MAP]
    if problem.part is Part.MAP:
        return wrong_maps
    carried = [carried for wrong in wrong_maps for carried in carried_to_offsets(wrong)]
    return carried + [wrong for wrong in essential if wrong.part is Part.OFFSET]


def _with_likeness_test(
    kind: Kind, precision: Precision, outcomes: Sequence[Outcome]
) -> tuple[list[Outcome], list[Finding]]:
    """Fail an output that is within the tolerance, but is plainly the answer of a known mistake.

    The user's steps may be so short that even the identity is within the tolerance, and they cannot be sharpened.
    """
    suspects = [
        Probe(problem, outcome)
        for outcome in outcomes
        for problem in kind.problems(outcome.case)
        if outcome.error > _least_suspect_error(problem, precision)
    ]
    suspects.sort(key=lambda probe: -probe.error)
    for probe in suspects[:MOST_TRIED]:
        for wrong in _essential_mistakes(kind, probe.problem):
            if LIKENESS * probe.misfit(wrong) < probe.error:
                # Its tolerance becomes half of the way to the mistake.
                sharpened = replace(probe.outcome, allowed=probe.error / 2)
                judged = [sharpened if outcome is probe.outcome else outcome for outcome in outcomes]
                return judged, list(wrong.findings)
    return list(outcomes), []


def _least_suspect_error(problem: Problem, precision: Precision) -> float:
    """A smaller error than this may be rounding, whatever it resembles."""
    right = problem.x_next(problem.case.expected)
    unavoidable = distance(precision.round(right), right) / problem.scale
    step_length = distance(right, problem.x) / problem.scale
    notable = min(precision.planes_multiple * precision.eps / 2, step_length / 4)
    return max(notable, LIKENESS * unavoidable, precision.eps / 8)


def _indistinguishable(kind: Kind, outcomes: Sequence[Outcome]) -> tuple[str, ...]:
    """The mistakes that stay within the tolerance on the batch's most telling steps."""
    telling = sorted(outcomes, key=lambda outcome: abs(math.log(outcome.case.level / MOST_TELLING)))
    seen: set[str] = set()
    names: dict[str, None] = {}
    for outcome in telling[:MOST_TRIED]:
        (problem,) = kind.problems(outcome.case)
        right = problem.x_next(outcome.case.expected)
        hidden = set()
        for wrong in _essential_mistakes(kind, problem):
            name = wrong.findings[0].mistake
            if name not in seen:
                names[name] = None
                if not tells_apart(distance(wrong.answer(problem), right) / problem.scale, outcome.allowed):
                    hidden.add(name)
        seen |= names.keys() - hidden
    return tuple(name for name in names if name not in seen)
