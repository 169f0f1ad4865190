#include "runtime/thread_pool.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace audiopy {
namespace {

// Longer than the gap between two ops or two decoding steps, and far shorter than a scheduler time slice.
constexpr auto kSpinDuration = std::chrono::microseconds(200);

void pause_cpu() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

// Waits for a predicate over atomics: spins for kSpinDuration, then blocks on a condition variable.
class SpinCondition {
public:
    // With `should_yield`, the thread yields its core periodically while it spins.
    template <class Predicate>
    void wait_until(bool should_yield, Predicate is_satisfied) {
        const auto deadline = std::chrono::steady_clock::now() + kSpinDuration;
        for (int spin_count = 1; !is_satisfied(); ++spin_count) {
            pause_cpu();
            if (spin_count % 128 != 0) continue;
            if (should_yield) std::this_thread::yield();
            if (std::chrono::steady_clock::now() > deadline) {
                std::unique_lock lock(mutex_);
                ++blocked_count_;
                condition_.wait(lock, is_satisfied);
                --blocked_count_;
                return;
            }
        }
    }

    void notify() {
        if (blocked_count_ == 0) return;
        {
            std::lock_guard lock(mutex_);
        }
        condition_.notify_all();
    }

private:
    std::atomic<int> blocked_count_{0};
    std::mutex mutex_;
    std::condition_variable condition_;
};

struct alignas(64) TaskRange {
    std::atomic<int> next{0};
    int stop = 0;
};

struct alignas(64) CacheLine {
    std::byte bytes[64];
};

}  // namespace

struct ThreadPool::State {
    explicit State(int thread_count) : task_ranges(thread_count) {}

    void run_pending_tasks(int thread) {
        for (size_t i = 0; i < task_ranges.size(); ++i) {
            TaskRange& range = task_ranges[(thread + i) % task_ranges.size()];
            for (int task;
                 range.next.load(std::memory_order_relaxed) < range.stop && (task = range.next++) < range.stop;)
                trampoline(function, task, thread);
        }
    }

    void run_worker(int thread) {
        for (uint64_t last_job_id = 0;;) {
            job_opened.wait_until(/*should_yield=*/true,
                                  [&] { return is_stopping || (job_id != last_job_id && job_id % 2 == 1); });
            if (is_stopping) return;
            // Increment active_workers before loading job_id. run_tasks() increments job_id before it loads
            // active_workers, so either this worker sees the job closed or run_tasks() waits for it.
            ++active_workers;
            last_job_id = job_id;
            if (last_job_id % 2 == 1) run_pending_tasks(thread);
            if (--active_workers == 0) workers_idle.notify();
        }
    }

    alignas(64) std::atomic<uint64_t> job_id{0};  // odd while a job is open
    std::atomic<bool> is_stopping{false};
    Trampoline trampoline = nullptr;
    const void* function = nullptr;
    alignas(64) std::atomic<int> active_workers{0};
    alignas(64) std::vector<TaskRange> task_ranges;
    SpinCondition job_opened, workers_idle;
    std::vector<std::thread> workers;
    std::unique_ptr<CacheLine[]> scratch;
    size_t scratch_line_count = 0;
    pid_t process_id = getpid();
};

ThreadPool::ThreadPool(int thread_count) : state_(std::make_unique<State>(thread_count)) {
    try {
        for (int thread = 1; thread < thread_count; ++thread)
            state_->workers.emplace_back(&State::run_worker, state_.get(), thread);
    } catch (const std::system_error&) {
        // The thread limit is reached. The existing threads steal the task ranges of the missing ones.
    }
}

ThreadPool::~ThreadPool() {
    if (state_->process_id != getpid()) {
        (void)state_.release();  // a forked child has no workers to join
        return;
    }
    state_->is_stopping = true;
    state_->job_opened.notify();
    for (auto& worker : state_->workers) worker.join();
}

int ThreadPool::get_thread_count() const { return static_cast<int>(state_->task_ranges.size()); }

void ThreadPool::run_tasks(int task_count, Trampoline trampoline, const void* function) {
    State& state = *state_;
    if (task_count <= 1 || state.workers.empty()) {
        for (int task = 0; task < task_count; ++task) trampoline(function, task, 0);
        return;
    }
    const int thread_count = get_thread_count();
    for (int thread = 0; thread < thread_count; ++thread) {
        state.task_ranges[thread].next.store(static_cast<int>(int64_t{task_count} * thread / thread_count),
                                             std::memory_order_relaxed);
        state.task_ranges[thread].stop = static_cast<int>(int64_t{task_count} * (thread + 1) / thread_count);
    }
    state.trampoline = trampoline;
    state.function = function;
    ++state.job_id;
    state.job_opened.notify();
    state.run_pending_tasks(0);
    ++state.job_id;
    state.workers_idle.wait_until(/*should_yield=*/false, [&] { return state.active_workers == 0; });
}

std::byte* ThreadPool::reserve_scratch(size_t byte_count) {
    const size_t line_count = byte_count / sizeof(CacheLine) + 1;
    if (line_count > state_->scratch_line_count) {
        state_->scratch.reset(new CacheLine[line_count]);
        state_->scratch_line_count = line_count;
    }
    return reinterpret_cast<std::byte*>(state_->scratch.get());
}

}  // namespace audiopy
