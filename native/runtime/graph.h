// ggml graphs whose nodes are ggml's built-in ops or audiopy's kernels.
#pragma once

#include <ggml-cpp.h>
#include <ggml.h>

#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cuda/ops.h"
#include "kernels/kernels.h"
#include "runtime/buffer.h"
#include "runtime/engine.h"

namespace audiopy {

struct Transfer {
    ggml_tensor* tensor;
    void* data;
};

class Graph {
public:
    using Kernel = std::function<void(ggml_tensor* out, const Kernels&, ThreadPool&)>;

    explicit Graph(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}

    // A ggml context with enough capacity for the tensors of one more op.
    ggml_context* get_context();

    ggml_tensor* add_input(ggml_type type, const Shape& shape);
    // A tensor over memory that the caller keeps alive.
    ggml_tensor* wrap_host_memory(ggml_type type, const Shape& shape, void* data);
    // A tensor over a buffer that the caller keeps alive.
    ggml_tensor* wrap_buffer(const Buffer& buffer);
    // Null sources are allowed.
    ggml_tensor* add_custom_op(ggml_type type, const Shape& shape, std::vector<ggml_tensor*> sources, Kernel kernel);
    ggml_tensor* add_cuda_op(const Shape& shape, const std::vector<ggml_tensor*>& sources, const CudaOp& op);

    // Builds the node list: `side_effects` in the given order, each after its dependencies, and then `outputs`.
    void finish(const std::vector<ggml_tensor*>& side_effects, const std::vector<ggml_tensor*>& outputs);
    bool supports_node(const ggml_tensor* node) const;
    // A description of the first node of the finished graph that the device cannot run.
    std::optional<std::string> describe_unsupported_node() const;
    // The number of nodes that compute something, which views do not.
    int count_nodes() const;
    // The number of ggml's threads for each segment of the finished graph.
    std::vector<int> list_thread_counts() const;
    void run(const std::vector<Transfer>& inputs, const std::vector<Transfer>& outputs);

private:
    // Allocates the tensors in the engine's arena, unless their addresses are still valid.
    void allocate();

    // Consecutive nodes that run on the same number of ggml's threads.
    struct Segment {
        int start, stop, thread_count;
    };
    void plan_segments();
    ggml_status compute_segments();

    struct CustomNode {
        Graph* graph;
        Kernel kernel;
    };
    static void run_custom_op(ggml_tensor* out, int thread, int thread_count, void* node);

    std::shared_ptr<Engine> engine_;
    std::vector<ggml_context_ptr> contexts_;
    std::deque<CustomNode> custom_nodes_;
    std::deque<CudaOp> cuda_ops_;
    uint64_t arena_generation_ = 0;  // in which the tensors were allocated
    std::vector<ggml_tensor*> inputs_, arena_tensors_;
    ggml_cgraph* nodes_ = nullptr;
    std::vector<Segment> segments_;
    std::exception_ptr kernel_exception_;
};

}  // namespace audiopy
