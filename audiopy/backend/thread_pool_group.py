"""Backends for independent jobs of equal cost."""

from collections.abc import Callable, Sequence

from audiopy.backend.engine import Backend


class ThreadPoolGroup:
    """Partitions the threads of `backend` among `job_count` jobs, if they divide evenly.

    Otherwise, and on a device, the jobs run sequentially on `backend`. Cores that work on one job exchange its
    activations, which costs a sixth of their throughput when they share no cache.
    """

    def __init__(self, backend: Backend, job_count: int) -> None:
        self._context = context = backend.context
        self._is_partitioned = context.device is None and job_count > 1 and backend.threads % job_count == 0
        self.backends = [
            Backend(
                backend.threads // job_count,
                instruction_set=backend.instruction_set,
                float32_cache=context.float32_cache,
            )
            if self._is_partitioned
            else backend
            for _ in range(job_count)
        ]

    def run[T](self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Call each of `jobs` and return the results. Job i must use only `backends[i]`."""
        return list(self._context.engine.run_parallel(jobs)) if self._is_partitioned else [job() for job in jobs]
