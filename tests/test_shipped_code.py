"""An installed wheel compiles nothing. CI runs this outside the checkout."""

import numpy as np
import pytest
from numba.core import event
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.datasets import make_regression

import sklearn_gd
from sklearn_gd._base.jit import cache

pytestmark = [
    pytest.mark.skipif(
        not (cache._PACKAGE / cache.SHIPPED_DIRECTORY).is_dir(),
        reason="A checkout has no shipped code.",
    ),
    pytest.mark.filterwarnings("ignore"),
]

ESTIMATORS = [name for name in sklearn_gd.__all__ if name.startswith(("Dual", "GD"))]
LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "read-only": lambda X: np.broadcast_to(X, X.shape),
    "CSR": lambda X: sparse.csr_array(X * (X > 1)),
}


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_default_options_compile_nothing(name, layout, dtype):
    shapes = [(40, 3), (100, 700), (1000, 12)]
    if layout in ("C", "CSR"):  # The others are converted before their size matters.
        shapes.append((3000 if "Nu" in name else 6000, 150))
    if name in ("DualSVCCV", "DualSVRCV"):
        shapes = [(40, 3), (400 if name == "DualSVRCV" else 800, 100)]
    model = getattr(sklearn_gd, name)()
    with event.install_recorder("numba:compile") as recorder:
        for shape in shapes:
            X, y = make_regression(*shape, noise=10, random_state=0)
            X, ranks = LAYOUTS[layout](X.astype(dtype)), y.argsort().argsort()
            targets = [ranks * n_classes // len(y) for n_classes in (2, 4)]
            for target in targets if is_classifier(model) else [y / y.std()]:
                model.fit(X, target).predict(X)
                model.predict(X[:1])
    compiled = {str(each.data["dispatcher"]) for _, each in recorder.buffer}
    assert not compiled
