"""The code that all suites share.

`cli` parses a command, and `runner` sends each implementation of each case (see
`definitions`) to a `worker` process. There, `probes` measure it with the `timer`. The
runner then applies the case's check from `optimality`, and stores a record in the
format of `results`, which `report` and `comparison` read.

Only `instrumentation` uses private names of sklearn_gd. No other module imports
sklearn_gd at import time, because workers also run in the peers' environment.
"""
