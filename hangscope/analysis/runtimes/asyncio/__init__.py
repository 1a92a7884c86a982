"""The tasks of asyncio and uvloop."""
