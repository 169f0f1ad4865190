// Bindings for the constants and parameter types of the CPU kernels.
#include "bindings/bindings.h"

namespace audiopy {

void bind_kernel_parameters(py::module_& module) {
    module.attr("WIDTH_MULTIPLE") = kWidthMultiple;
    module.attr("DEPTHWISE_KERNEL_SIZE") = kDepthwiseKernelSize;
    module.attr("MAX_STACKED") = kMaxStacked;
    module.attr("MAX_HEAD_DIM") = kMaxHeadDim;
    module.attr("CACHE_BLOCK") = kCacheBlock;
    module.attr("MIN_QUANTIZED_ROWS") = kMinQuantizedRows;
    module.attr("NARROW_BLOCK") = kNarrowBlock;
    module.attr("MAX_NARROW_WEIGHT") = kMaxNarrowWeight;
    module.attr("MAX_NARROW_WEIGHT_NORM") = kMaxNarrowWeightNorm;
    py::enum_<WeightType>(module, "WeightType")
        .value("I8_S", WeightType::Int8)
        .value("I8_R", WeightType::Int8Rows)
        .value("I2_S", WeightType::Ternary)
        .value("F32", WeightType::F32)
        .value("F16", WeightType::F16)
        .value("BF16", WeightType::BF16)
        .value("Q8_0", WeightType::Q8_0)
        .value("Q4_0", WeightType::Q4_0);
    py::enum_<Activation>(module, "Activation")
        .value("NONE", Activation::None)
        .value("RELU", Activation::Relu)
        .value("GELU", Activation::Gelu)
        .value("SILU", Activation::Silu)
        .value("SWIGLU", Activation::SwiGlu);
    py::class_<Matrix>(module, "Matrix")
        .def(py::init([](const py::array& data, WeightType weight_type, int row_count, int column_count, float scale,
                         const OptionalArray& row_offsets, const OptionalArray& row_scales, const OptionalArray& bias,
                         const OptionalArray& narrow_offsets) {
            return Matrix{get_address<uint8_t>(data),
                          weight_type,
                          row_count,
                          column_count,
                          scale,
                          get_address<int32_t>(row_offsets),
                          get_address<float>(row_scales),
                          get_address<float>(bias),
                          get_address<int32_t>(narrow_offsets)};
        }));
    py::class_<Norm>(module, "Norm")
        .def(py::init([](const OptionalArray& weight, float eps, const OptionalArray& bias) {
            return Norm{get_address<float>(weight), eps, get_address<float>(bias)};
        }));
    py::class_<DepthwiseConv>(module, "DepthwiseConv")
        .def(py::init([](const py::array& weights, const py::array& bias, float eps) {
            return DepthwiseConv{get_address<float>(weights), get_address<float>(bias), eps};
        }));
    py::class_<FileRows>(module, "FileRows").def(py::init<int, int64_t, int64_t, int64_t>());
    py::class_<BitPlane>(module, "BitPlane")
        .def(py::init([](const py::array& codes, const py::array& scales, const py::array& margins) {
            return BitPlane{get_address<uint8_t>(codes), get_address<float>(scales), get_address<float>(margins)};
        }));
    py::class_<QuantizedLmHead>(module, "QuantizedLmHead")
        .def(py::init([](const BitPlane& coarse, const BitPlane& fine, const py::array& center, int row_count,
                         const OptionalArray& winograd_offsets) {
            return QuantizedLmHead{coarse,
                                   fine,
                                   get_address<float>(center),
                                   row_count,
                                   static_cast<int>(center.size()),
                                   get_address<int32_t>(winograd_offsets)};
        }));
}

}  // namespace audiopy
