// Runs the threads of a CUDA block as fibers of the calling thread.
//
// Each fiber runs up to its next barrier before another one starts, and the order of threads and blocks reverses with
// each launch. A missing barrier therefore gives wrong results.
#pragma once

#include <array>
#include <cstdint>
#include <functional>

struct dim3 {
    unsigned x, y;
    dim3(unsigned x = 1, unsigned y = 1) : x(x), y(y) {}
};

constexpr int WARP_SIZE = 32;
inline thread_local dim3 threadIdx, blockIdx;

using LaneWords = std::array<uint32_t, 6>;

void run_grid(dim3 grid, int thread_count, const std::function<void()>& kernel);
void __syncthreads();
// Waits for all lanes of the warp, and returns the `words` of each.
const LaneWords* exchange_in_warp(const LaneWords& words);
