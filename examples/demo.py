"""
Both estimators on bundled data
===============================

Cross-validated scores and fit times on raw features, with default parameters.
"""

import warnings

from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, SGDRegressor
from sklearn.model_selection import cross_validate
from sklearn.svm import SVC

from sklearn_gd import DualSVC, GDRegressor


def compare_models(title, X, y, *models):
    print(f"\n{title}")
    for model in models:
        model.fit(X, y)
        cv_results = cross_validate(model, X, y)
        score, milliseconds = (
            cv_results["test_score"].mean(),
            1e3 * cv_results["fit_time"].mean(),
        )
        print(f"  {model!r:<28} {score:>10.4g}   {milliseconds:7.1f} ms a fit")


warnings.simplefilter("ignore", ConvergenceWarning)

X, y = load_diabetes(return_X_y=True, scaled=False)
regressors = GDRegressor(), LinearRegression(), SGDRegressor(random_state=0)
compare_models("Diabetes, raw features: cross-validated R^2", X, y, *regressors)

X, y = load_digits(return_X_y=True)
compare_models("Digits: cross-validated accuracy", X, y, DualSVC(), SVC())

X, y = load_breast_cancer(return_X_y=True)
svc = DualSVC(kernel="linear")
compare_models("Breast cancer, raw features: accuracy", X, y, svc, SVC(kernel="linear"))

print("\nThe convergence diagnostics of the last DualSVC")
print(f"  dual objective  {svc.dual_objective_[0]:.6f}")
print(f"  duality gap     {svc.duality_gap_[0]:.1e}")
print(f"  KKT violation   {svc.kkt_violation_[0]:.1e}")
