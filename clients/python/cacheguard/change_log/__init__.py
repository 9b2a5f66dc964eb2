"""Invalidates the cache from a database's change log. The command is `cacheguard-follow`.

`config` reads the file, `mapping` turns a change into invalidations, and `follower` sends them and
confirms the log. `postgresql` and `mysql` each read one kind of log, and need their extra.
"""
