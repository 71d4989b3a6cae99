"""A missing optional package affects only its feature, whose error names it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from sklearn_gd import DualSVC

X, Y = [[0], [1], [2]], [0, 1, 1]


def test_only_qp_needs_cvxopt(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxopt", None)
    with pytest.raises(ImportError, match=r"'qp' needs cvxopt.*solver='auto'"):
        DualSVC(solver="qp").fit(X, Y)
    assert DualSVC().fit(X, Y).converged_.all()


NO_NUMBA_CUDA_PROGRAM = f"""
import sys
import fake_cupy
from sklearn_gd import DualSVC
sys.modules.update(fake_cupy.build_modules(), numba_cuda=None)
try:
    DualSVC(device="cuda").fit({X}, {Y})
except ImportError as error:
    print(error)
"""


def test_cupy_without_numba_cuda():
    tests_directory = Path(__file__).parent
    python_path = os.pathsep.join(
        map(str, [tests_directory.parent, tests_directory / "gpu"])
    )
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0", "PYTHONPATH": python_path}
    command = [sys.executable, "-c", NO_NUMBA_CUDA_PROGRAM]
    message = subprocess.check_output(command, env=environment, text=True)
    assert "needs CuPy and numba-cuda" in message
