"""The benchmark suites. Each module is imported to find its `register_suite` calls.

Workers in the peers' environment import these modules too, so import sklearn_gd and
optional packages only inside functions.
"""
