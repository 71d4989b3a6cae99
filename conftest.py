import importlib.util
import os
import sys

import pytest

os.environ["MPLBACKEND"] = "agg"
# Numba reads this once, on import. Without CuPy there is no GPU to test on.
if importlib.util.find_spec("cupy") is None:
    os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
