"""The models stored in `saved/`, which every later version must be able to load.

When the fitted state changes: raise `FORMAT_VERSION` in `_base/serialization.py`,
migrate the older formats in `_migrate`, and keep their directories. Then run
`python tests/robustness/saved_models.py VERSION` with the oldest supported libraries.
That command also adds a new model to an existing directory. It never overwrites a file.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_iris

from sklearn_gd import (
    DualLinearSVC,
    DualNuSVC,
    DualNuSVR,
    DualOneClassSVM,
    DualSVC,
    DualSVCCV,
    DualSVR,
    DualSVRCV,
    GDRegressor,
    GDRegressorCV,
)

SAVED_DIRECTORY = Path(__file__).with_name("saved")
METHODS = ("predict", "decision_function", "predict_proba", "score_samples")
X, CLASSES = (array[::5] for array in load_iris(return_X_y=True))
Y = X[:, 0] * X[:, 1]
NON_DEFAULT_PARAMETERS = {
    "loss": "quantile",
    "quantile": 0.9,
    "penalty_factor": [0.0, 1.0, 2.0, 0.5],
    "positive": True,
    "tol": 1e-9,
    "n_jobs": 1,
}


def fit_models():
    names = np.array(["setosa", "versicolor", "virginica"])[CLASSES]
    return {
        "svc": DualSVC(probability=True, random_state=0).fit(X, names),
        "svc_linear_sparse": DualSVC(kernel="linear").fit(sparse.csr_array(X), CLASSES),
        "svc_cv": DualSVCCV(Cs=[3.0], gammas=1, cv=2).fit(X, CLASSES),
        "linear_svc": DualLinearSVC(
            probability=True, random_state=0, warm_start=True
        ).fit(X, names),
        "nu_svc": DualNuSVC().fit(X, CLASSES),
        "nu_svr": DualNuSVR().fit(X, Y),
        "svr_cv": DualSVRCV(Cs=[3.0], gammas=1, epsilons=1, cv=2).fit(X, Y),
        "regressor_cv": GDRegressorCV(3, l1_ratio=1, cv=2).fit(X, Y),
        "svr": DualSVR(kernel="poly").fit(X, Y),
        "one_class": DualOneClassSVM().fit(X),
        "regressor": GDRegressor(store_path=True).fit(X, Y),
        "regressor_stream": GDRegressor(loss="huber", random_state=0).partial_fit(X, Y),
        "regressor_quantile": GDRegressor(
            0.01, l1_ratio=0.7, random_state=0, **NON_DEFAULT_PARAMETERS
        ).fit(X, Y),
        "regressor_cv_quantile": GDRegressorCV(
            [0.1, 0.01], l1_ratio=[0.5, 1], cv=3, **NON_DEFAULT_PARAMETERS
        ).fit(X, Y),
    }


def compute_method_outputs(model):
    """Return the outputs by method, including those after one more `partial_fit`."""
    rows = X + 0.1
    method_outputs = {
        name: getattr(model, name)(rows) for name in METHODS if hasattr(model, name)
    }
    if hasattr(model, "partial_fit"):
        method_outputs["partial_fit"] = model.partial_fit(rows, Y).predict(rows)
    return method_outputs


if __name__ == "__main__":
    directory = SAVED_DIRECTORY / f"format_{int(sys.argv[1])}"
    directory.mkdir(parents=True, exist_ok=True)
    for name, model in fit_models().items():
        if (directory / f"{name}.pickle").exists():
            continue
        (directory / f"{name}.pickle").write_bytes(pickle.dumps(model, protocol=5))
        np.savez_compressed(directory / f"{name}.npz", **compute_method_outputs(model))
