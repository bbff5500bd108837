"""The ways in which a well-formed problem can fail. Bad input is a ValueError or a TypeError."""

from typing import Any


class ConvergenceError(RuntimeError):
    """The accuracy asked for was not reached. ``x`` is the best iterate, or None where there is none.

    In training, ``rows`` lists the problems of a stack that failed.
    """

    def __init__(self, message: str, x: Any = None, rows: list[int] | None = None) -> None:
        super().__init__(message)
        self.x = x
        self.rows = rows


class NoEquilibriumError(ArithmeticError):
    """``c`` has a part in the kernel of ``G``. ``residual`` is the norm of that part, relative to ‖c‖.

    Within sets, they go on for ever in a direction that always pays, and ``residual`` is the relative slope there.
    """

    def __init__(self, message: str, residual: float | None = None) -> None:
        super().__init__(message)
        self.residual = residual


class NonFiniteError(FloatingPointError, ValueError):
    """Training met NaN or inf. ``rows`` lists the problems of a stack in which it did."""

    def __init__(self, message: str, rows: list[int] | None = None) -> None:
        super().__init__(message)
        self.rows = rows
