// Overrides two symbols of ggml's CPU backend, so that it dispatches kCudaCarrierOp nodes to dispatch.cu.
#pragma once

#include <dlfcn.h>
#include <ggml-cpu.h>

#include "common.cuh"

void ggml_cuda_opt_step_sgd(ggml_backend_cuda_context& context, ggml_tensor* out);

extern "C" void ggml_compute_forward_opt_step_sgd(const void*, ggml_tensor* out) {
    ggml_backend_cuda_context context;
    ggml_cuda_opt_step_sgd(context, out);
}

// Forces one thread, since every thread of the CPU backend would launch the kernel.
ggml_cplan ggml_graph_plan(const ggml_cgraph* graph, int, ggml_threadpool* pool) {
    return reinterpret_cast<decltype(&ggml_graph_plan)>(dlsym(RTLD_NEXT, "ggml_graph_plan"))(graph, 1, pool);
}
