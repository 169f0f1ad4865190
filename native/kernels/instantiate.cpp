// Compiled once for each instruction set. AUDIOPY_ISA is the name of the resulting kernel table.
//
// The kernel headers keep everything in unnamed namespaces and instantiate no library template that emits code. The
// linker could otherwise use that instantiation, with its wider instructions, in another translation unit.
#include "kernels/attention/causal_attention.h"
#include "kernels/attention/full_attention.h"
#include "kernels/attention/relative_attention.h"
#include "kernels/convolution/convnext.h"
#include "kernels/convolution/direct_conv.h"
#include "kernels/convolution/filterbank.h"
#include "kernels/gating.h"
#include "kernels/gemm/feed_forward.h"
#include "kernels/gemm/linear.h"
#include "kernels/hadamard.h"
#include "kernels/lm_head/argmax.h"
#include "kernels/norm.h"

namespace audiopy {

static constexpr Kernels make_kernel_table(decltype(Kernels::compute_winograd_offsets) winograd_offsets_kernel) {
    return {compute_row_offsets,
            winograd_offsets_kernel,
            kHasInt16Accumulators ? compute_narrow_offsets : nullptr,
            linear,
            convolution,
            normalize,
            filterbank,
            depthwise_conv,
            convnext_block,
            feed_forward,
            attention,
            full_attention,
            store_cross_kv,
            cross_attention,
            cross_attention_scores,
            quantize_lm_head,
            argmax_rows,
            relative_attention,
            direct_conv,
            glu,
            lstm_cell,
            hadamard_transform};
}

extern const Kernels AUDIOPY_ISA = make_kernel_table(nullptr);
#if defined(AUDIOPY_AVX512)
extern const Kernels avx512_paired = make_kernel_table(compute_winograd_offsets);
#endif

}  // namespace audiopy
