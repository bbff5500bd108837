"""The Cayley transform, the midpoint step and the midpoint optimiser, for PyTorch. See ``docs/pytorch.md``.

- ``functions.py`` holds ``cayley``, ``step`` and ``bilinear_step``, and ``parametrization.py`` holds ``Cayley``.
- ``operators.py`` makes the core's calls into operators of PyTorch, and ``autograd.py`` gives them derivatives.
- ``sharing.py`` passes tensors to the core without copying them, and ``threads.py`` keeps two thread pools apart.
- ``optimizer.py`` holds ``Midpoint``. It sees the parameters through ``parameters.py``, and the closure through
  ``closure.py`` and ``replay.py``. ``networks.py`` is its form for two networks.
"""

from numerics.torch.functions import bilinear_step, cayley, step
from numerics.torch.optimizer import Midpoint
from numerics.torch.parametrization import Cayley

__all__ = ["Cayley", "Midpoint", "bilinear_step", "cayley", "step"]
