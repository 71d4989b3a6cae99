"""The built-in kernels, computed independently of the package."""

from sklearn.metrics.pairwise import pairwise_kernels


def compute_reference_kernel(name, X, Z=None, **parameters):
    """Return K(X, Z), or K(X, X). A kernel that scikit-learn lacks needs a branch."""
    return pairwise_kernels(X, Z, metric=name, filter_params=True, **parameters)
