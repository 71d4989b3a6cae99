"""Call a user's scorer, with data of the type that the user passed."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..arrays import take_rows
from ..types import Array


def call_scorer(
    name: str, scorer: Callable[..., Any], *arguments: Any, **weights: Any
) -> dict[str, float]:
    """Return scores by metric. `weights` are omitted if the scorer rejects them."""
    try:
        result = scorer(*arguments, **weights)
    except TypeError as error:  # Only a call shows if a metric accepts sample_weight.
        if not weights or "sample_weight" not in str(error):
            raise
        result = scorer(*arguments)
    scores = result if isinstance(result, Mapping) else {name: result}
    return {metric: float(value) for metric, value in scores.items()}


def take_rows_keeping_type(data: Any, rows: Array) -> Any:
    """Select rows of X or y. A data frame or a series keeps its type."""
    is_frame_or_series = hasattr(data, "take") and not isinstance(data, np.ndarray)
    return data.take(rows) if is_frame_or_series else take_rows(data, rows)
