"""The session pool, and the one scheduler that forms batches."""

from audiopy.engine.scheduler import Job, Scheduler
from audiopy.engine.session_pool import SessionPool
from audiopy.engine.whole_chunk import to_autoregressive

__all__ = ["Job", "Scheduler", "SessionPool", "to_autoregressive"]
