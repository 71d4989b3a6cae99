"""`max_time` counts the solver's time, and not the compiler's."""

import subprocess
import sys
import types

import numba
import pytest
from numba.core import event

from sklearn_gd._base import clock
from sklearn_gd._base.jit.decorators import compiled, inlined

# Time passes only while Numba holds its compiler lock, so the test does not depend on
# the machine. Numba takes that lock both to compile a function and to load it, so the
# program can use the disk cache.
FIT_PROGRAM = """
import time
from numba.core import event
from sklearn.datasets import make_classification
from sklearn_gd import *

class SlowCompiler(event.Listener):
    seconds = 0
    def on_start(self, _): self.seconds += 100
    def on_end(self, _): pass

compiler = SlowCompiler()
event.register("numba:compiler_lock", compiler)
time.monotonic = lambda: compiler.seconds
model = {}.set_params(max_time=3).fit(*make_classification(300, random_state=0))
print(compiler.seconds > 3, all([model.converged_]))
"""


@pytest.mark.parametrize("model", ["DualSVC()", "GDRegressor(loss='huber')"])
def test_max_time_excludes_compiler_time(model):
    command = [sys.executable, "-c", FIT_PROGRAM.format(model)]
    assert subprocess.check_output(command, text=True).split() == ["True", "True"]


@inlined
def double(x):
    return 2 * x


def quadruple(x):
    return double(double(x))


def test_clock_is_paused_during_compilation(tmp_path, monkeypatch):
    """The cache is empty, so that a function and its callee are really compiled."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    isolated_clock = clock._PausableClock()
    monkeypatch.setattr(clock, "pause_clock", isolated_clock.pause)
    with event.install_recorder("numba:compile") as recorder:
        # One second passes at the start and at the end of each compilation.
        mock_time = types.SimpleNamespace(monotonic=lambda: len(recorder.buffer))
        monkeypatch.setattr(clock, "time", mock_time)
        assert compiled(quadruple)(3) == 12
    assert mock_time.monotonic() >= 4
    assert isolated_clock.get_time() == 0
