"""Solve a nu formulation as an ordinary one, by finding its margin or its epsilon.

Schölkopf, Smola, Williamson and Bartlett, "New Support Vector Algorithms" (2000).

Nu prescribes the *norm* sum(|coef|). The Lagrange multiplier of that constraint is the
*level*, which is added to each target with its variable's sign: a classifier's margin,
or minus a regression's epsilon. At a given level the problem is the ordinary dual, and
the norm of its solution increases with the level.

`driver` finds the level by `root_search` or by `newton`, and verifies the solution.
Both methods keep their `iterate` and their tolerances in a `state`.
"""
