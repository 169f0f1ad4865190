from threading import Barrier

import pytest

from audiopy.backend import Backend, ThreadPoolGroup


@pytest.mark.parametrize(("thread_count", "expected_counts"), [(1, [1, 1]), (2, [1, 1]), (3, [3, 3]), (8, [4, 4])])
def test_threads_are_partitioned_only_if_they_divide_evenly(thread_count, expected_counts):
    group = ThreadPoolGroup(Backend(thread_count), 2)

    assert [backend.threads for backend in group.backends] == expected_counts
    assert group.run([lambda: "a", lambda: "b"]) == ["a", "b"]


def test_jobs_run_concurrently():
    barrier = Barrier(2, timeout=60)

    assert sorted(ThreadPoolGroup(Backend(2), 2).run([barrier.wait] * 2)) == [0, 1]


@pytest.mark.parametrize("failing_job", [0, 1])
def test_a_job_exception_propagates_and_leaves_the_group_usable(failing_job):
    group, barrier = ThreadPoolGroup(Backend(2), 2), Barrier(2, timeout=60)

    with pytest.raises(ZeroDivisionError):
        group.run([lambda job=job: barrier.wait() / (job - failing_job) for job in range(2)])

    assert group.run([int, str]) == [0, ""]
