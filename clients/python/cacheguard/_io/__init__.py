"""All that differs between threads and asyncio: waiting, background work, and redis-py's calls.

The rules are coroutines that await only these interfaces. With threads every such await blocks and
never suspends, so `threads.finish` runs a rule to its end without an event loop.
"""
