"""One number for an evaluation, by which policies are compared."""

from typing import Any, NamedTuple, Self

from purejaxppo.types import Evaluation


class Score(NamedTuple):
    """A broken episode stops early, which would flatter a task with a cost at each step.

    So it counts as the lowest episode: of its own evaluation in `mean`, and of all that it is
    compared with in `among`. The fields are NumPy's or JAX's arrays, with a row for each run.
    """

    mean: Any
    lowest: Any
    broken: Any  # the share of the episodes

    @classmethod
    def of(cls, evaluation: Evaluation, name: str | None) -> Self:
        """By the episodes' sums of `info[name]`, or by their returns."""
        each, broken = evaluation.info[name] if name else evaluation.returns, evaluation.broken
        lowest = each.min(-1)
        return cls((each * ~broken + lowest[..., None] * broken).mean(-1), lowest, broken.mean(-1))

    def among(self, lowest: Any) -> Any:
        """The mean, where the lowest episode of any evaluation in the comparison is `lowest`."""
        return self.mean + self.broken * (lowest - self.lowest).clip(max=0)
