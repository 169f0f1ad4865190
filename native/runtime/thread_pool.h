// Worker threads for the kernels.
//
// ggml's threads synchronize at a barrier after every node, so one descheduled thread stalls all of them. In this pool
// the calling thread steals every task that no worker has started, and waits only for running tasks. CPU contention
// then slows a run only proportionally.
#pragma once

#include <cstddef>
#include <memory>

namespace audiopy {

class ThreadPool {
public:
    explicit ThreadPool(int thread_count);
    ~ThreadPool();

    int get_thread_count() const;

    // Calls function(task, thread) for each task in [0, task_count). A thread runs adjacent tasks in ascending order.
    // `function` must not throw.
    template <class Function>
    void for_each_task(int task_count, const Function& function) {
        run_tasks(
            task_count,
            [](const void* context, int task, int thread) { (*static_cast<const Function*>(context))(task, thread); },
            &function);
    }

    // Returns `byte_count` bytes of cache-line-aligned memory, valid until the next call. Must not be called from a
    // task.
    std::byte* reserve_scratch(size_t byte_count);

private:
    using Trampoline = void (*)(const void* function, int task, int thread);
    void run_tasks(int task_count, Trampoline trampoline, const void* function);

    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace audiopy
