"""A compiled function can be sent to another process."""

import pickle

from sklearn_gd._svm.solvers.smo.step import take_steps


def test_compiled_function_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(take_steps)) is take_steps
