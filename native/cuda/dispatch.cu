// Entry points of the CUDA kernels, which are linked into ggml's CUDA backend. See ops.h.
#include <cstring>

#include "launch.cuh"
#include "opt-step-sgd.cuh"

void ggml_cuda_opt_step_sgd(ggml_backend_cuda_context& context, ggml_tensor* out) {
    const audiopy::CudaOp* op;
    std::memcpy(&op, out->op_params, sizeof(op));
    std::visit([&](const auto& parameters) { audiopy::launch_op(parameters, context, out); }, *op);
}

extern "C" {
GGML_BACKEND_API bool audiopy_has_kernels(int device_index);
}

bool audiopy_has_kernels(int device_index) { return ampere_mma_available(ggml_cuda_info().devices[device_index].cc); }
