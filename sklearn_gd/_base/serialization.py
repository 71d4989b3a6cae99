"""The version number of saved state, and the hook that migrates older versions."""

from typing import Any

# The version of the fitted state's layout. Raise it when that layout changes, as
# tests/robustness/saved_models.py describes.
FORMAT_VERSION = 3
# The first format was saved without a version number.
_UNNUMBERED_FORMAT_VERSION = 1


class SerializationMixin:
    """Save `FORMAT_VERSION` with an estimator's state, and check it on loading.

    It must precede `BaseEstimator` in the list of base classes.
    """

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {**state, "_format": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        saved_format = state.pop("_format", _UNNUMBERED_FORMAT_VERSION)
        if saved_format > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {saved_format}, by a "
                f"newer sklearn_gd; this one reads formats up to {FORMAT_VERSION}. "
                "Upgrade sklearn_gd to load it."
            )
        super().__setstate__(state)  # type: ignore[misc]
        if saved_format < FORMAT_VERSION:
            self._migrate(saved_format)

    def _migrate(self, saved_format: int) -> None:
        """Update attributes that were loaded from the older `saved_format`, in place.

        An estimator whose saved attributes have changed overrides this method.
        """
