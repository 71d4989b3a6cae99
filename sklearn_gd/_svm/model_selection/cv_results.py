"""The record of one scored fit, and the conversion of all to `cv_results_`."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._base.model_selection.cv_results import build_cv_results
from ..._base.types import Array


@dataclass
class ScoredFit:
    """One candidate on one fold. A fit that failed has no scores."""

    fit_time: float = 0.0
    score_time: float = 0.0
    # The scores by metric, on the validation rows and on the training rows.
    test: dict[str, float] = field(default_factory=dict)
    train: dict[str, float] = field(default_factory=dict)


def tabulate_fits(
    grid: dict[str, Array], fits: list[list[ScoredFit]], error_score: float
) -> dict[str, Any]:
    """Return `cv_results_`, given the `fits` by candidate and by fold."""
    candidates = itertools.product(*(axis.tolist() for axis in grid.values()))
    params = [dict(zip(grid, values, strict=True)) for values in candidates]
    times = {
        name: [[getattr(fit, name) for fit in row] for row in fits]
        for name in ("fit_time", "score_time")
    }
    first_scored = next((fit for row in fits for fit in row if fit.test), ScoredFit())
    scores = {
        f"{subset}_{metric}": np.array(
            [
                [getattr(fit, subset).get(metric, error_score) for fit in row]
                for row in fits
            ]
        )
        for metric in first_scored.test
        for subset in (("test", "train") if first_scored.train else ("test",))
    }
    return build_cv_results(params, times, scores)


def get_metric_names(results: dict[str, Any]) -> list[str]:
    """Return the names of the metrics in `cv_results_`."""
    prefix = "rank_test_"
    return [key.removeprefix(prefix) for key in results if key.startswith(prefix)]
