"""An exported model converts to ONNX, whose runtime computes in float32."""

import doctest
from pathlib import Path

import numpy as np
import pytest
from export_cases import EXPORT_CASES, make_export_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor

from sklearn_gd import DualOneClassSVM

onnxruntime = pytest.importorskip("onnxruntime")
skl2onnx = pytest.importorskip("skl2onnx")
pytestmark = pytest.mark.filterwarnings("ignore:Attribute `prob:FutureWarning")


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("model", [model for model, _ in EXPORT_CASES], ids=str)
def test_onnxruntime_gives_the_same_outputs(model, n_classes, container):
    X, y = make_export_data(model, n_classes)
    model, rows = clone(model).fit(container(X[:100]), y[:100]), X[100:].astype("f4")
    exported = model.as_sklearn()
    is_svc = is_classifier(exported) and hasattr(exported, "support_")
    graph = skl2onnx.to_onnx(
        exported, rows[:1], options={"zipmap": False} if is_svc else None
    )
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    predictions, *scores = session.run(None, {"X": rows})
    if is_regressor(model):
        assert_allclose(predictions.ravel(), model.predict(rows), atol=1e-4)
        return
    assert_array_equal(predictions.ravel(), model.predict(rows))
    expected = model.decision_function(rows)
    if is_svc and n_classes == 2:  # skl2onnx gives two columns, for any SVC.
        expected = np.outer(expected, [1, -1])
    assert_allclose(np.squeeze(scores[0]), expected, atol=1e-4)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize(("n_rows", "nu"), [(500, 0.05), (500, 0.5), (3000, 0.5)])
def test_one_class_boundary_rows_are_inliers(kernel, n_rows, nu):
    """Every one-hot row lies on the boundary."""
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(k)[rng.integers(k, size=n_rows + 1000)] for k in (3, 4)])
    model = DualOneClassSVM(nu=nu, kernel=kernel).fit(X[:n_rows])
    rows = np.vstack([X[n_rows:], np.zeros(7)]).astype("f4")
    graph = skl2onnx.to_onnx(model.as_sklearn(), rows[:1])
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    labels, _ = session.run(None, {"X": rows})
    assert_array_equal(labels.ravel(), model.predict(rows))


def test_onnx_example_in_manual():
    """The doctest run skips this example, as skl2onnx may not be installed."""
    page = Path(__file__).parents[2].joinpath("docs", "deploy.md").read_text("utf-8")
    page = page.replace("# doctest: +SKIP", "")
    examples = doctest.DocTestParser().get_doctest(page, {}, "deploy", None, 0)
    assert "skl2onnx.to_onnx" in "".join(
        example.source for example in examples.examples
    )
    assert not doctest.DocTestRunner().run(examples).failed
