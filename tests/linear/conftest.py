import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def limit_blas_threads():
    """Threaded BLAS makes the reference solutions very slow on a busy machine."""
    with threadpool_limits(1, user_api="blas"):
        yield
