#include "scheduler.h"

#include <ggml.h>
#include <setjmp.h>
#include <ucontext.h>

#include <deque>
#include <vector>

namespace {

enum class State { Ready, AtWarpBarrier, AtBlockBarrier, Finished };

struct Fiber {
    std::vector<char> stack = std::vector<char>(64 << 10);
    jmp_buf registers;
    State state;
};

thread_local std::deque<Fiber> fibers;
thread_local jmp_buf scheduler_registers;
thread_local const std::function<void()>* current_kernel;
thread_local LaneWords exchange_buffers[2][WARP_SIZE];  // double-buffered: a lane writes before later lanes have read
thread_local int exchange_count, launch_count;

// swapcontext would make a system call for each switch.
[[gnu::noinline]] void switch_context(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

void suspend_fiber(State state) {
    Fiber& fiber = fibers[threadIdx.x];
    fiber.state = state;
    switch_context(fiber.registers, scheduler_registers);
}

void run_fiber() {
    for (;; (*current_kernel)()) suspend_fiber(State::Finished);
}

void add_fiber() {
    threadIdx.x = fibers.size();
    Fiber& fiber = fibers.emplace_back();
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_flags = 0, .ss_size = fiber.stack.size()};
    makecontext(&context, run_fiber, 0);
    if (!_setjmp(scheduler_registers)) setcontext(&context);
}

// Reverses the order of execution on every other launch.
int get_scheduled_index(int index, int count) { return launch_count % 2 ? count - 1 - index : index; }

// Runs until every lane is at a block barrier or has finished. Returns whether any is at a barrier.
bool run_warp(int warp) {
    for (;; ++exchange_count) {
        int warp_waiter_count = 0, block_waiter_count = 0;
        for (int lane = 0; lane < WARP_SIZE; ++lane) {
            threadIdx.x = warp * WARP_SIZE + get_scheduled_index(lane, WARP_SIZE);
            Fiber& fiber = fibers[threadIdx.x];
            if (fiber.state != State::Finished) switch_context(scheduler_registers, fiber.registers);
            warp_waiter_count += fiber.state == State::AtWarpBarrier;
            block_waiter_count += fiber.state == State::AtBlockBarrier;
        }
        if (warp_waiter_count == 0) return block_waiter_count > 0;
        if (warp_waiter_count < WARP_SIZE)
            GGML_ABORT("only %d of %d lanes reached a warp-wide op", warp_waiter_count, WARP_SIZE);
    }
}

}  // namespace

void run_grid(dim3 grid, int thread_count, const std::function<void()>& kernel) {
    GGML_ASSERT(grid.x > 0 && grid.y > 0 && grid.y < 65536 && thread_count <= 1024 && thread_count % WARP_SIZE == 0);
    while (std::ssize(fibers) < thread_count) add_fiber();
    current_kernel = &kernel, ++launch_count;
    const int block_count = grid.x * grid.y, warp_count = thread_count / WARP_SIZE;
    for (int index = 0; index < block_count; ++index) {
        const unsigned block = get_scheduled_index(index, block_count);
        blockIdx = {block % grid.x, block / grid.x};
        for (int thread = 0; thread < thread_count; ++thread) fibers[thread].state = State::Ready;
        for (bool is_running = true; is_running;) {
            is_running = false;
            for (int warp = 0; warp < warp_count; ++warp) is_running |= run_warp(get_scheduled_index(warp, warp_count));
        }
    }
}

void __syncthreads() { suspend_fiber(State::AtBlockBarrier); }

const LaneWords* exchange_in_warp(const LaneWords& words) {
    LaneWords* lanes = exchange_buffers[exchange_count % 2];
    lanes[threadIdx.x % WARP_SIZE] = words;
    suspend_fiber(State::AtWarpBarrier);
    return lanes;
}
