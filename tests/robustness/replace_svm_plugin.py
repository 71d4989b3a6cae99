"""A pytest plugin that replaces scikit-learn's SVM classes with this package's."""

from sklearn import svm

from sklearn_gd import DualOneClassSVM, DualSVC, DualSVR


def pytest_configure():
    svm.SVC, svm.SVR, svm.OneClassSVM = DualSVC, DualSVR, DualOneClassSVM
