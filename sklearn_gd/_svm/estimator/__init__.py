"""The base classes of the SVM estimators, their validation and attributes."""
