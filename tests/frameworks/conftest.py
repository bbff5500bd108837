"""These tests need PyTorch, JAX and numba. They run only when asked for by path, as ``tox -e frameworks`` does.

So no environment skips them for a missing library: one that asks for them and lacks it fails.
"""

import os
from pathlib import Path

HERE = Path(__file__).parent

# JAX compiles many small programs here, and runs each about once. It reads this when it is imported.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


def pytest_ignore_collect(collection_path, config):
    asked_for = [(config.invocation_params.dir / argument.partition("::")[0]).resolve() for argument in config.args]
    if not any(path.is_relative_to(HERE.resolve()) for path in asked_for):
        return True
    return None
