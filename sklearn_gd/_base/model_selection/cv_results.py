"""Build a search's `cv_results_` in the format of GridSearchCV."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from ..types import Array


def build_cv_results(
    params: list[dict[str, float]], times: dict[str, Any], scores: dict[str, Array]
) -> dict[str, Any]:
    """Return `cv_results_`. Times and scores have shape (n_candidates, n_folds)."""
    results: dict[str, Any] = {}
    for name, values in times.items():
        results |= _compute_mean_and_std(name, values)
    for name in params[0]:
        param_values = [candidate[name] for candidate in params]
        results[f"param_{name}"] = np.ma.array(param_values, mask=False)
    results["params"] = params
    for name, values in scores.items():
        for fold_index, fold_scores in enumerate(values.T):
            results[f"split{fold_index}_{name}"] = fold_scores
        results |= _compute_mean_and_std(name, values)
        if name.startswith("test_"):
            means = np.nan_to_num(results[f"mean_{name}"], nan=-np.inf)
            results[f"rank_{name}"] = rankdata(-means, method="min").astype(np.int32)
    return results


def _compute_mean_and_std(name: str, values: Any) -> dict[str, Array]:
    return {f"mean_{name}": np.mean(values, 1), f"std_{name}": np.std(values, 1)}
