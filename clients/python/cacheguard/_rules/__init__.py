"""The library's behaviour, written once for threads and asyncio on the interfaces of `_io`.

Shared state is guarded by plain mutexes, which are never held across an await.
"""
