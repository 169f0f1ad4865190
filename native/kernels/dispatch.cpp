// Detects which of the compiled instruction sets this processor supports.
#include <vector>

#include "kernels/kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace audiopy {

extern const Kernels avx512_vnni, avx512_paired, avx_vnni, avx2, neon_dotprod, plain;

static std::vector<InstructionSet> detect_instruction_sets() {
    std::vector<InstructionSet> supported;
#if defined(__x86_64__)
    // __builtin_cpu_supports also checks that the OS saves the vector registers. F16C and AVX-VNNI are read from cpuid,
    // because not every compiler knows their feature names.
    unsigned eax, ebx, ecx, edx;
    const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    if (has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
            __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq")) {
            supported.push_back({"avx512-vnni", &avx512_vnni});
            // AMD cores have four vector adders and two multipliers, so Winograd's identity pays off. Intel cores add
            // and multiply on the same two ports.
            if (__builtin_cpu_supports("gfni"))
                supported.insert(__builtin_cpu_is("amd") ? supported.begin() : supported.end(),
                                 {"avx512-paired", &avx512_paired});
        }
#if defined(AUDIOPY_HAS_avx_vnni)
        if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & 1 << 4))
            supported.push_back({"avx-vnni", &avx_vnni});
#endif
        supported.push_back({"avx2", &avx2});
    }
#elif defined(__aarch64__) && defined(__linux__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) supported.push_back({"neon-dotprod", &neon_dotprod});
#elif defined(__aarch64__) && defined(__APPLE__)
    supported.push_back({"neon-dotprod", &neon_dotprod});
#endif
    supported.push_back({"plain", &plain});
    supported.push_back({nullptr, nullptr});
    return supported;
}

const InstructionSet* list_supported_instruction_sets() {
    static const std::vector<InstructionSet> supported = detect_instruction_sets();
    return supported.data();
}

}  // namespace audiopy
