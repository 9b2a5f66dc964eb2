"""Invalidates the cache from a database's change log. The command is `cacheguard-follow`.

Its rule: a change that it cannot follow exactly invalidates more, or stops it with the cause.

`config` reads the file, and `mapping` turns a change into invalidations. `relay` sends them once
the commit is visible, and `follower` proves the set-up and keeps its position in Redis (`record`).
`postgresql` and `mysql` each read one kind of log, and need their extra.
"""
