"""Run the SVM tests that ship inside scikit-learn on this package's estimators."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

# The tests that may fail, by reason. The migration page lists the visible differences.
EXPECTED_FAILURES = {
    "reads private attributes": [
        "test_gamma_scale",
        "test_svc_raises_error_internal_representation",
        "test_tweak_params",
    ],
    "expects scikit-learn's wording": [
        "test_libsvm_convergence_warnings",
        "test_negative_sample_weights_mask_all_samples",
        "test_negative_weights_svc_leave_just_one_label",
        "test_svc_nonfinite_params",
        "test_timeout",
        "test_unfitted",
    ],
    "negative weights are rejected": [
        "test_negative_weight_equal_coeffs",
        "test_negative_weights_svc_leave_two_labels",
    ],
    "sparse rows are accepted after a dense fit": ["test_bad_input"],
    "a kernel of the wrong shape is rejected by fit": ["test_svr_errors"],
    "its kernel is only right for A == B": ["test_custom_kernel_not_array_input"],
    "needs predict and decision_function to break a tie differently": [
        "test_svc_ovr_tie_breaking"
    ],
    "probability is not deprecated": [
        "test_probability_raises_futurewarning",
        "test_svc_nusvc_probA_probB_deprecated",
    ],
}


def test_only_expected_failures_occur(tmp_path):
    directory = Path(__file__).parent
    modules = ["sklearn.svm.tests.test_svm", "sklearn.svm.tests.test_sparse"]
    options = [
        "-p",
        "replace_svm_plugin",
        "-p",
        "no:cacheprovider",
        "--junitxml=report.xml",
    ]
    subprocess.run(
        [sys.executable, "-m", "pytest", *options, "--pyargs", *modules],
        cwd=tmp_path,
        env=os.environ
        | {"PYTHONPATH": f"{directory}{os.pathsep}{directory.parents[1]}"},
    )
    cases = ElementTree.parse(tmp_path / "report.xml").findall(".//testcase")
    failed = {
        case.get("name").partition("[")[0]
        for case in cases
        if case.findall("failure") or case.findall("error")
    }
    assert len(cases) > 200
    assert "test_tweak_params" in failed  # This shows that the plugin took effect.
    assert failed <= {name for names in EXPECTED_FAILURES.values() for name in names}
