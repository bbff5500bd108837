"""The Cayley transform and the midpoint step, for JAX. See ``docs/jax.md``.

- ``functions.py`` holds ``cayley``, ``step`` and ``bilinear_step``.
- ``derivatives.py`` gives them their derivatives.
- ``callbacks.py`` calls the core, at once or from inside a compiled program.
"""

from numerics.jax.functions import bilinear_step, cayley, step

__all__ = ["bilinear_step", "cayley", "step"]
