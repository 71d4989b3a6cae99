"""A bracketing root search for Huber's scale.

Let S(s) be the robust scale of the residuals of the model fitted at the scale s. The
search solves log S(s) - log s = 0. Under a penalty, a larger s shrinks the model less
and so lowers S, often steeply enough that the iteration s <- S(s) would cycle.
"""

import math
from typing import NamedTuple

# A fit's tolerance, as a fraction of the estimated error in log s.
_TOLERANCE_RATIO = 0.02
# A secant step is at most this multiple of the step s <- S(s).
_MAX_EXTRAPOLATION = 4.0


class _Evaluation(NamedTuple):
    log_scale: float
    mismatch: float  # log S(s) - log s.
    tolerance: float  # Of the fit that gave S(s).


class ScaleSearch:
    """Secant steps in log s, with bisection where they do not shrink the bracket.

    The caller fits at `scale` to within `tolerance`, and passes S(s) to `update`, until
    `is_converged`. A `tolerance` of zero requests the solver's full accuracy.
    """

    def __init__(self, scale: float, min_scale: float, accuracy: float) -> None:
        self.scale, self.tolerance = max(scale, min_scale), _TOLERANCE_RATIO
        self.is_converged = False
        self._min_scale, self._accuracy = min_scale, accuracy
        self._previous: _Evaluation | None = None
        # By the sign of the mismatch: True for the end that lies below the root.
        self._bracket: dict[bool, _Evaluation] = {}
        self._widths: list[float] = []

    def update(self, residual_scale: float) -> None:
        """Take S(`scale`), and set the next `scale` and `tolerance`."""
        mismatch = math.log(max(residual_scale, self._min_scale) / self.scale)
        current = _Evaluation(math.log(self.scale), mismatch, self.tolerance)
        width = self._update_bracket(current)
        error = min(abs(mismatch), width)
        is_accurate = error <= self._accuracy
        if is_accurate and not self.tolerance:
            self.is_converged = True
            return
        log_scale = current.log_scale + self._compute_secant_step(current)
        if width < math.inf:
            low, high = sorted(end.log_scale for end in self._bracket.values())
            self._widths.append(width)
            is_slow = len(self._widths) > 3 and width > self._widths[-4] / 2
            if is_slow or not low < log_scale < high:
                log_scale = (low + high) / 2
        self.scale, self._previous = max(math.exp(log_scale), self._min_scale), current
        self.tolerance = min(self.tolerance, _TOLERANCE_RATIO * error)
        if is_accurate:
            self.tolerance = 0.0

    def _update_bracket(self, current: _Evaluation) -> float:
        """Return the bracket's width in log s, or infinity if there is no bracket."""
        is_below = current.mismatch > 0
        self._bracket[is_below] = current
        opposite = self._bracket.get(not is_below)
        if opposite is None:
            return math.inf
        width = abs(current.log_scale - opposite.log_scale)
        # An inexact fit can give the wrong sign. `tolerance` never rises and falls with
        # the width, so only finitely many ends are discarded.
        if opposite.tolerance and width <= max(opposite.tolerance, self._accuracy):
            del self._bracket[not is_below]
            self._widths.clear()
            return math.inf
        return width

    def _compute_secant_step(self, current: _Evaluation) -> float:
        """Return the step in log s; that of s <- S(s) if the secant is unusable."""
        previous, mismatch = self._previous, current.mismatch
        if previous is None or previous.mismatch == mismatch:
            return mismatch
        ratio = (current.log_scale - previous.log_scale) / (
            previous.mismatch - mismatch
        )
        max_ratio = _MAX_EXTRAPOLATION if abs(mismatch) < 1 else 1.0
        return min(ratio, max_ratio) * mismatch if ratio > 0 else mismatch
