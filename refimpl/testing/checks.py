"""The public checks. Each takes a candidate and returns a report, and each has a form that asserts."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar, Unpack

from refimpl.testing.checking import check
from refimpl.testing.convention import check_map
from refimpl.testing.kinds import KINDS
from refimpl.testing.libraries import Candidate
from refimpl.testing.report import ConformanceError, Report
from refimpl.testing.scope import Options, Scope

Parameters = ParamSpec("Parameters")
Check = TypeVar("Check", bound=Callable[..., Report])

_SHARED_SECTIONS = """
Returns
-------
Report
    The verdict, with a diagnosis if the candidate failed.

Raises
------
InconclusiveError
    If the candidate answers rightly, but under options that a known mistake would pass too.
"""


def _with_options(function: Check) -> Check:
    """Spell out ``**options`` in the signature and the docstring, for ``help`` and for notebooks."""
    signature = inspect.signature(function)
    own = [parameter for parameter in signature.parameters.values() if parameter.kind is not parameter.VAR_KEYWORD]
    shared = inspect.signature(Scope.declare).parameters.values()
    function.__dict__["__signature__"] = signature.replace(parameters=[*own, *shared])
    described = f"{inspect.getdoc(Scope.declare)}\n{_SHARED_SECTIONS}"
    function.__doc__ = (inspect.getdoc(function) or "").replace("**options\n    See :class:`Options`.\n", described)
    return function


def asserting(function: Callable[Parameters, Report]) -> Callable[Parameters, Report]:
    """The form of a check that raises a failing report, with the candidate's own exception as its cause."""

    @functools.wraps(function)
    def assertion(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Report:
        __tracebackhide__ = True  # This tells pytest to show the caller's line.
        report = function(*arguments, **keywords)
        if not report.passed:
            raise ConformanceError(report) from report.exception
        return report

    name = "assert_" + function.__name__.removeprefix("check_")
    assertion.__name__ = assertion.__qualname__ = name
    assertion.__doc__ = f"As :func:`{function.__name__}`, but raise :class:`ConformanceError` on a failure."
    return assertion


@_with_options
def check_step(fn: Candidate, **options: Unpack[Options]) -> Report:
    """Check a midpoint step x⁺ = 2m − x, where (I + hG)m = x − hc and h = η/2.

    Parameters
    ----------
    fn : callable
        ``fn(G, c, x, eta)`` returns x⁺. G is skew.
    **options
        See :class:`Options`.

    Examples
    --------
    >>> def explicit(G, c, x, eta):
    ...     return x - eta * (G @ x + c)
    >>> check_step(explicit, sizes=3).mistakes
    ('explicit_euler',)
    """
    return check(KINDS["step"], fn, Scope.declare(**options))


@_with_options
def check_bilinear_step(fn: Candidate, **options: Unpack[Options]) -> Report:
    """Check a midpoint step of two players, where u minimises and v maximises uᵀAv + aᵀu + bᵀv.

    Parameters
    ----------
    fn : callable
        ``fn(A, a, b, u, v, eta)`` returns the next u and v.
    **options
        See :class:`Options`.

    Examples
    --------
    >>> def in_turn(A, a, b, u, v, eta):
    ...     u = u - eta * (A @ v + a)
    ...     return u, v + eta * (A.T @ u + b)
    >>> check_bilinear_step(in_turn, sizes=3).mistakes
    ('alternating',)
    """
    return check(KINDS["bilinear_step"], fn, Scope.declare(**options))


@_with_options
def check_cayley(fn: Candidate, **options: Unpack[Options]) -> Report:
    """Check a Cayley transform R = (I + hG)⁻¹(I − hG), where h = η/2.

    Parameters
    ----------
    fn : callable
        ``fn(G, eta)`` returns R. G is skew.
    **options
        See :class:`Options`.

    Examples
    --------
    >>> import numpy as np
    >>> def cayley(G, eta):
    ...     return 2 * np.linalg.inv(np.eye(len(G)) + eta / 2 * G) - np.eye(len(G))
    >>> check_cayley(cayley, sizes=3).passed
    True
    """
    return check(KINDS["cayley"], fn, Scope.declare(**options))


@_with_options
def check_cayley_map(fn: Candidate, *, eta: float | None = None, **options: Unpack[Options]) -> Report:
    """Check a Cayley map that has its own sign and scale, and takes no step size.

    Parameters
    ----------
    fn : callable
        ``fn(Q)`` returns ``cayley(Q, η)`` for one η, which may be negative. Q is skew.
    eta : float, optional
        That η. By default it is found. Either way the report has it as ``eta``.
    **options
        See :class:`Options`.

    Examples
    --------
    >>> import numpy as np
    >>> def orthogonal(Q):
    ...     return np.linalg.solve(np.eye(len(Q)) - Q, np.eye(len(Q)) + Q)
    >>> report = check_cayley_map(orthogonal, sizes=3)
    >>> report.passed, report.eta
    (True, -2.0)
    """
    return check_map(fn, eta, Scope.declare(**options))


@_with_options
def check_unitary_cayley(fn: Candidate, **options: Unpack[Options]) -> Report:
    """Check the Cayley transform of a complex matrix, which is unitary.

    Parameters
    ----------
    fn : callable
        ``fn(G, eta)`` returns R = (I + hG)⁻¹(I − hG), where h = η/2. G is skew-Hermitian.
    **options
        See :class:`Options`.

    Examples
    --------
    >>> import numpy as np
    >>> def cayley(G, eta):
    ...     M = np.eye(len(G)) + eta / 2 * G
    ...     return np.linalg.solve(M, M.T)
    >>> check_unitary_cayley(cayley, sizes=3).mistakes
    ('missing_conjugate',)
    """
    return check(KINDS["unitary_cayley"], fn, Scope.declare(**options))


@_with_options
def check_stiefel_cayley(fn: Candidate, **options: Unpack[Options]) -> Report:
    """Check the rectangular Cayley map, whose result has orthonormal columns.

    See Wang and Manchester, "Direct Parameterization of Lipschitz-Bounded Deep Networks" (2023).

    Parameters
    ----------
    fn : callable
        ``fn(U, V)`` returns [(I + Z)⁻¹(I − Z); −2V(I + Z)⁻¹], with Z = U − Uᵀ + VᵀV, stacked or as a pair.
        U is p × p and V is q × p. ``sizes`` counts p + q.
    **options
        See :class:`Options`.

    Examples
    --------
    >>> import numpy as np
    >>> def stiefel(U, V):
    ...     K = np.linalg.inv(np.eye(len(U)) + U - U.T)
    ...     return 2 * K - np.eye(len(U)), -2 * V @ K
    >>> check_stiefel_cayley(stiefel, sizes=3).mistakes
    ('missing_gram',)
    """
    return check(KINDS["stiefel_cayley"], fn, Scope.declare(**options))


@_with_options
def check_discretization(fn: Candidate, **options: Unpack[Options]) -> Report:
    """Check the bilinear (Tustin) discretisation of the state-space model x′ = Ax + Bu.

    Parameters
    ----------
    fn : callable
        ``fn(A, B, dt)`` returns Ad = (I − hA)⁻¹(I + hA) and Bd = dt·(I − hA)⁻¹B, where h = dt/2.
        A + Aᵀ ⪯ 0, and B has one to three columns. ``eta_range`` measures dt·‖A‖₂.
    **options
        See :class:`Options`.

    Examples
    --------
    >>> import numpy as np
    >>> def bilinear(A, B, dt):
    ...     K = np.linalg.inv(np.eye(len(A)) - dt / 2 * A)
    ...     return 2 * K - np.eye(len(A)), dt * K @ B
    >>> check_discretization(bilinear, sizes=3).passed
    True
    """
    return check(KINDS["discretization"], fn, Scope.declare(**options))


@_with_options
def check_trajectory(fn: Candidate, **options: Unpack[Options]) -> Report:
    """Check a stepper that keeps something between steps, such as a factorisation. It takes five while A changes.

    Parameters
    ----------
    fn : callable
        ``fn(eta)`` returns a stepper, and ``stepper(A, a, b, u, v)`` returns the next u and v.
    **options
        See :class:`Options`.

    Examples
    --------
    >>> def make(eta):
    ...     return lambda A, a, b, u, v: (u, v)
    >>> check_trajectory(make, sizes=2, eta_range=(0, 1)).mistakes
    ('no_step',)
    """
    return check(KINDS["trajectory"], fn, Scope.declare(**options))


@_with_options
def check_linearly_implicit_step(fn: Candidate, **options: Unpack[Options]) -> Report:
    """Check the step x − η(I + hJ(x))⁻¹F(x), where h = η/2 and J is the Jacobian of F.

    Parameters
    ----------
    fn : callable
        ``fn(G, c, B, x, eta)`` returns the next x, for F(x) = Gx + c + Bᵀ(Bx)³, cubed entry by entry.
    **options
        See :class:`Options`.

    Examples
    --------
    >>> import numpy as np
    >>> def step(G, c, B, x, eta):
    ...     F = G @ x + c + B.T @ (B @ x) ** 3
    ...     return x - eta * np.linalg.solve(np.eye(len(G)) + eta / 2 * G, F)
    >>> check_linearly_implicit_step(step, sizes=2, eta_range=(0, 1)).mistakes
    ('partial_jacobian',)
    """
    return check(KINDS["linearly_implicit_step"], fn, Scope.declare(**options))


@_with_options
def check_nonlinear_step(fn: Candidate, **options: Unpack[Options]) -> Report:
    """Check the step to the x⁺ with x⁺ = x − ηF((x + x⁺)/2).

    Parameters
    ----------
    fn : callable
        ``fn(G, c, B, x, eta)`` returns x⁺, for F(x) = Gx + c + Bᵀ(Bx)³, cubed entry by entry.
    **options
        See :class:`Options`.

    Examples
    --------
    >>> def iterate(G, c, B, x, eta):
    ...     m = x
    ...     for _ in range(20):
    ...         m = x - eta / 2 * (G @ m + c + B.T @ (B @ m) ** 3)
    ...     return 2 * m - x
    >>> check_nonlinear_step(iterate, sizes=2, eta_range=(0, 0.1)).passed
    True
    """
    return check(KINDS["nonlinear_step"], fn, Scope.declare(**options))


@_with_options
def check_step_gradients(fn: Candidate, **options: Unpack[Options]) -> Report:
    """Check the gradients of ⟨cotangent, x⁺⟩ for the midpoint step.

    Parameters
    ----------
    fn : callable
        ``fn(G, c, x, eta, cotangent)`` returns the gradients in G, c, x and eta. Any of them may be None.
        With ``array="torch"`` or ``"jax"`` it may also be the step ``fn(G, c, x, eta)``, which is then differentiated.
    **options
        See :class:`Options`.

    Examples
    --------
    >>> from refimpl import cayley
    >>> def in_x(G, c, x, eta, cotangent):
    ...     return None, None, cayley(G, eta).T @ cotangent, None
    >>> check_step_gradients(in_x, sizes=3).passed
    True
    """
    return check(KINDS["step_gradients"], fn, Scope.declare(**options))


@_with_options
def check_cayley_gradients(fn: Candidate, **options: Unpack[Options]) -> Report:
    """Check the gradients of ⟨cotangent, R⟩ for the Cayley transform.

    Parameters
    ----------
    fn : callable
        ``fn(G, eta, cotangent)`` returns the gradients in G and eta. Either may be None.
        With ``array="torch"`` or ``"jax"`` it may also be the map ``fn(G, eta)``, which is then differentiated.
    **options
        See :class:`Options`.

    Examples
    --------
    >>> from refimpl import cayley
    >>> def in_G(G, eta, cotangent):
    ...     K = (cayley(G, eta) + cayley(0 * G, eta)) / 2
    ...     return eta * K.T @ cotangent @ K.T, None
    >>> check_cayley_gradients(in_G, sizes=3).diagnosis
    'The gradient in G is wrong: it is of reversed sign.'
    """
    return check(KINDS["cayley_gradients"], fn, Scope.declare(**options))


assert_step = asserting(check_step)
assert_bilinear_step = asserting(check_bilinear_step)
assert_cayley = asserting(check_cayley)
assert_cayley_map = asserting(check_cayley_map)
assert_unitary_cayley = asserting(check_unitary_cayley)
assert_stiefel_cayley = asserting(check_stiefel_cayley)
assert_discretization = asserting(check_discretization)
assert_trajectory = asserting(check_trajectory)
assert_linearly_implicit_step = asserting(check_linearly_implicit_step)
assert_nonlinear_step = asserting(check_nonlinear_step)
assert_step_gradients = asserting(check_step_gradients)
assert_cayley_gradients = asserting(check_cayley_gradients)
