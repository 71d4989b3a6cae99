"""A fast exact SVM and gradient-descent linear regression for scikit-learn."""

from ._linear.regressor import GDRegressor
from ._linear.regularization import regularization_path
from ._linear.search import GDRegressorCV
from ._plot.convergence import ConvergenceDisplay
from ._plot.descent import DescentPathDisplay
from ._plot.margin import MarginDisplay
from ._plot.regularization import RegularizationPathDisplay
from ._plot.score_map import ScoreMapDisplay
from ._svm.linear_svc import DualLinearSVC
from ._svm.nu import DualNuSVC, DualNuSVR
from ._svm.one_class import DualOneClassSVM
from ._svm.search import DualSVCCV, DualSVRCV
from ._svm.svc import DualSVC
from ._svm.svr import DualSVR

__all__ = [
    "ConvergenceDisplay",
    "DescentPathDisplay",
    "DualLinearSVC",
    "DualNuSVC",
    "DualNuSVR",
    "DualOneClassSVM",
    "DualSVC",
    "DualSVCCV",
    "DualSVR",
    "DualSVRCV",
    "GDRegressor",
    "GDRegressorCV",
    "MarginDisplay",
    "RegularizationPathDisplay",
    "ScoreMapDisplay",
    "regularization_path",
]
__version__ = "0.1.0"
