#include "runtime/graph.h"

#include <ggml-impl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace audiopy {
namespace {

constexpr size_t kTensorsPerContext = 256, kTensorsPerOp = 8;
constexpr int64_t kMinWorkPerThread = 1 << 18;  // in elements; several times the cost of starting a thread
constexpr int64_t kMultiplyAddsPerElement = 8;

// The cost of a built-in op, as the number of elements that an elementwise op processes in the same time.
int64_t estimate_work(const ggml_tensor* node) {
    if (ggml_op_is_empty(node->op)) return 0;
    const int64_t element_count =
        std::max(ggml_nelements(node), node->op == GGML_OP_SUM_ROWS ? ggml_nelements(node->src[0]) : 0);
    return element_count * (node->op == GGML_OP_MUL_MAT ? 1 + node->src[0]->ne[0] / kMultiplyAddsPerElement : 1);
}

AddressRange get_address_range(ggml_backend_buffer_t buffer) {
    const auto base = reinterpret_cast<uintptr_t>(ggml_backend_buffer_get_base(buffer));
    return {base, base + ggml_backend_buffer_get_size(buffer)};
}

}  // namespace

ggml_context* Graph::get_context() {
    const size_t tensor_bytes = ggml_tensor_overhead();
    if (contexts_.empty() ||
        ggml_used_mem(contexts_.back().get()) > (kTensorsPerContext - kTensorsPerOp) * tensor_bytes)
        contexts_.push_back(create_metadata_context(kTensorsPerContext * tensor_bytes));
    return contexts_.back().get();
}

ggml_tensor* Graph::add_input(ggml_type type, const Shape& shape) {
    ggml_tensor* tensor = wrap_host_memory(type, shape, nullptr);
    ggml_set_input(tensor);
    inputs_.push_back(tensor);
    return tensor;
}

ggml_tensor* Graph::wrap_host_memory(ggml_type type, const Shape& shape, void* data) {
    if (data && !engine_->is_on_host) throw std::logic_error("a device cannot read host memory");
    ggml_tensor* tensor = ggml_new_tensor(get_context(), type, GGML_MAX_DIMS, to_ggml_order(shape).data());
    tensor->data = data;
    return tensor;
}

ggml_tensor* Graph::wrap_buffer(const Buffer& buffer) {
    // Use a separate tensor header, since ggml writes to the headers in a graph and other threads share the buffer.
    const ggml_tensor& stored = buffer.get_tensor();
    ggml_tensor* tensor = ggml_dup_tensor(get_context(), &stored);
    tensor->buffer = stored.buffer, tensor->data = stored.data;
    return tensor;
}

ggml_tensor* Graph::add_custom_op(ggml_type type, const Shape& shape, std::vector<ggml_tensor*> sources,
                                  Kernel kernel) {
    if (!engine_->is_on_host) throw std::logic_error("a device cannot run the CPU kernels");
    const auto sizes = to_ggml_order(shape);
    custom_nodes_.push_back({this, std::move(kernel)});
    return ggml_custom_4d(get_context(), type, sizes[0], sizes[1], sizes[2], sizes[3], sources.data(),
                          static_cast<int>(sources.size()), run_custom_op, 1, &custom_nodes_.back());
}

ggml_tensor* Graph::add_cuda_op(const Shape& shape, const std::vector<ggml_tensor*>& sources, const CudaOp& op) {
    if (!engine_->has_cuda_kernels) throw std::logic_error("this device cannot run the CUDA kernels");
    ggml_tensor* node = wrap_host_memory(GGML_TYPE_F32, shape, nullptr);
    const CudaOp* stored = &cuda_ops_.emplace_back(op);
    node->op = kCudaCarrierOp;
    std::memcpy(node->op_params, &stored, sizeof(stored));
    // ggml replays a captured CUDA graph for equal nodes, and a new graph may get the addresses of a freed one.
    const uint64_t serial_number = ggml_graph_next_uid();
    std::memcpy(node->op_params + 2, &serial_number, sizeof(serial_number));
    std::copy(sources.begin(), sources.end(), node->src);
    return node;
}

void Graph::run_custom_op(ggml_tensor* out, int, int, void* data) {
    auto& [graph, kernel] = *static_cast<CustomNode*>(data);
    if (graph->kernel_exception_) return;
    try {
        kernel(out, graph->engine_->kernels, graph->engine_->pool);
    } catch (...) {  // an exception must not unwind through ggml's C frames
        graph->kernel_exception_ = std::current_exception();
    }
}

void Graph::finish(const std::vector<ggml_tensor*>& side_effects, const std::vector<ggml_tensor*>& outputs) {
    for (ggml_tensor* output : outputs) {
        ggml_set_output(output);
        if (output->view_src) ggml_set_output(output->view_src);
    }
    for (const auto& context : contexts_)
        for (ggml_tensor* tensor = ggml_get_first_tensor(context.get()); tensor;
             tensor = ggml_get_next_tensor(context.get(), tensor))
            if (!tensor->data) arena_tensors_.push_back(tensor);

    const size_t capacity = contexts_.size() * kTensorsPerContext;
    contexts_.push_back(create_metadata_context(ggml_graph_overhead_custom(capacity, false)));
    nodes_ = ggml_new_graph_custom(contexts_.back().get(), capacity, false);
    for (const auto& tensors : {inputs_, side_effects, outputs})
        for (ggml_tensor* tensor : tensors) ggml_build_forward_expand(nodes_, tensor);
    plan_segments();
}

// ggml's threads would spin while a CPU kernel uses the engine's thread pool. So on the host, they run only between
// kernels, and only where the built-in ops have enough work.
void Graph::plan_segments() {
    const int max_thread_count = engine_->pool.get_thread_count();
    if (custom_nodes_.empty()) return segments_.push_back({0, nodes_->n_nodes, max_thread_count});
    const auto append_segment = [&](int start, int stop, int thread_count) {
        if (!segments_.empty() && segments_.back().thread_count == thread_count)
            segments_.back().stop = stop;
        else
            segments_.push_back({start, stop, thread_count});
    };
    for (int start = 0, stop; start < nodes_->n_nodes; start = stop) {
        int64_t work = 0;
        for (stop = start; stop < nodes_->n_nodes && nodes_->nodes[stop]->op != GGML_OP_CUSTOM; ++stop)
            work += estimate_work(nodes_->nodes[stop]);
        stop = std::max(stop, start + 1);
        append_segment(start, stop,
                       static_cast<int>(std::clamp<int64_t>(work / kMinWorkPerThread, 1, max_thread_count)));
    }
}

std::vector<int> Graph::list_thread_counts() const {
    std::vector<int> thread_counts;
    for (const Segment& segment : segments_) thread_counts.push_back(segment.thread_count);
    return thread_counts;
}

ggml_status Graph::compute_segments() {
    ggml_backend_t backend = engine_->backend.get();
    const CpuBackend& cpu = get_cpu_backend();
    if (ggml_backend_get_device(backend) != cpu.device.handle) return ggml_backend_graph_compute_async(backend, nodes_);
    for (const auto& [start, stop, thread_count] : segments_) {
        cpu.set_thread_count(backend, thread_count);
        ggml_cgraph segment = ggml_graph_view(nodes_, start, stop);
        if (const ggml_status status = ggml_backend_graph_compute(backend, &segment); status != GGML_STATUS_SUCCESS)
            return status;
    }
    return GGML_STATUS_SUCCESS;
}

bool Graph::supports_node(const ggml_tensor* node) const {
    return ggml_backend_supports_op(engine_->backend.get(), node);
}

std::optional<std::string> Graph::describe_unsupported_node() const {
    for (int index = 0; index < ggml_graph_n_nodes(nodes_); ++index) {
        const ggml_tensor* node = ggml_graph_node(nodes_, index);
        if (supports_node(node)) continue;
        std::string text = std::string(ggml_op_desc(node)) + " from";
        for (const ggml_tensor* source : node->src)
            if (source) text += std::string(" ") + ggml_type_name(source->type);
        return text + " to " + ggml_type_name(node->type);
    }
    return std::nullopt;
}

int Graph::count_nodes() const {
    return std::count_if(nodes_->nodes, nodes_->nodes + nodes_->n_nodes,
                         [](const ggml_tensor* node) { return !ggml_op_is_empty(node->op); });
}

void Graph::allocate() {
    if (arena_generation_ == engine_->arena_generation) return;
    for (ggml_tensor* tensor : arena_tensors_) tensor->data = nullptr, tensor->buffer = nullptr;
    ggml_gallocr_t arena = engine_->arena.get();
    const size_t previous_size = ggml_gallocr_get_buffer_size(arena, 0);
    const bool is_allocated = ggml_gallocr_reserve(arena, nodes_) && ggml_gallocr_alloc_graph(arena, nodes_);
    if (!is_allocated || ggml_gallocr_get_buffer_size(arena, 0) != previous_size) {
        ++engine_->arena_generation;
        const bool is_on_host = is_allocated && engine_->is_on_host && !inputs_.empty();
        engine_->arena_range = is_on_host ? get_address_range(inputs_[0]->buffer) : AddressRange{};
#if defined(MADV_HUGEPAGE)
        // Faulting a new arena in with small pages adds several milliseconds to the first request.
        advise_pages(engine_->arena_range, 2 << 20, MADV_HUGEPAGE);
#endif
    }
    if (!is_allocated) throw std::bad_alloc();
    arena_generation_ = engine_->arena_generation;
    nodes_->uid = ggml_graph_next_uid();  // so the CUDA backend need not compare every node before each replay
}

void Graph::run(const std::vector<Transfer>& inputs, const std::vector<Transfer>& outputs) {
    allocate();
    ggml_backend_t backend = engine_->backend.get();
    for (const auto& [tensor, data] : inputs)
        ggml_backend_tensor_set_async(backend, tensor, data, 0, ggml_nbytes(tensor));
    const ggml_status status = compute_segments();
    for (const auto& [tensor, data] : outputs) {
        if (engine_->is_on_host)  // a constant has no ggml buffer
            std::memcpy(data, tensor->data, ggml_nbytes(tensor));
        else
            ggml_backend_tensor_get_async(backend, tensor, data, 0, ggml_nbytes(tensor));
    }
    ggml_backend_synchronize(backend);
    if (kernel_exception_) std::rethrow_exception(std::exchange(kernel_exception_, nullptr));
    if (status != GGML_STATUS_SUCCESS) throw std::runtime_error(ggml_status_to_string(status));
}

}  // namespace audiopy
