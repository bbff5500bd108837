"""What the user asked of a benchmark run."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Case = TypeVar("Case")


@dataclass(frozen=True)
class Plan:
    backend: str
    quick: bool
    """Run only enough to see that the benchmark works."""
    data: Path | None
    """A folder with real matrices."""

    @property
    def device(self) -> bool:
        """Whether the work is done on a GPU."""
        return self.backend == "cupy"

    @property
    def compiled(self) -> bool:
        """Whether the backend has kernels of its own. Most targets are set only for those."""
        return self.backend != "numpy"

    def cases(self, *cases: Case) -> tuple[Case, ...]:
        """All of these, or only the first in a quick run."""
        return cases[:1] if self.quick else cases
