"""Let compiled code call the methods of a `Loss`.

Numba types a loss as a named tuple, which has no methods. This module imports Numba, so
it is loaded only together with the compiler.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import overload_method

from .losses import Loss, ResidualLoss

_LOSS_OVERLOAD_OPTIONS: dict[str, Any] = {
    # The other options, such as fastmath, are inherited from the calling function.
    "jit_options": {"error_model": "numpy", "forceinline": True},
    "strict": False,  # An override may annotate its parameters differently.
}


def _register_method(method: Callable[..., Any]) -> None:
    """Resolve calls of `method` to the override in the class of the loss."""

    @overload_method(types.BaseNamedTuple, method.__name__, **_LOSS_OVERLOAD_OPTIONS)
    @functools.wraps(method)  # Numba reads the parameters from this signature.
    def get_implementation(loss_type: Any, *argument_types: Any) -> Any:
        return getattr(loss_type.instance_class, method.__name__, None)


_register_method(Loss.compute_value_and_derivative)
_register_method(Loss.compute_row_terms)
_register_method(ResidualLoss.compute_derivative_bound)
