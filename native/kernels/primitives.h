// The operations that differ between instruction sets. All other code is written once, with the compiler's vector
// extension.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__AVX2__) && !defined(AUDIOPY_PLAIN)
#include <immintrin.h>
#if defined(__AVX512VNNI__)
#define AUDIOPY_AVX512
#define X86(name) _mm512_##name
#else
#define X86(name) _mm256_##name
#endif
#elif defined(__ARM_FEATURE_DOTPROD) && !defined(AUDIOPY_PLAIN)
#include <arm_neon.h>
#define AUDIOPY_NEON
#else
#include <ggml.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define INLINE_LAMBDA __attribute__((always_inline))
#define UNROLLED_FOR _Pragma("GCC unroll 32") for
#define ROLLED_FOR _Pragma("GCC unroll 1") for

namespace audiopy {
namespace {

// A tile is kTileRows weight rows by kTileVectors vectors of tokens: as many accumulators as fit in registers.
#if defined(AUDIOPY_AVX512)
constexpr int kLanes = 16, kRegisters = 32, kTileRows = 8, kTileVectors = 3;
#elif defined(X86) && defined(__AVXVNNI__)
constexpr int kLanes = 8, kRegisters = 16, kTileRows = 4, kTileVectors = 3;
#elif defined(X86)
constexpr int kLanes = 8, kRegisters = 16, kTileRows = 4, kTileVectors = 2;
#elif defined(AUDIOPY_NEON)
constexpr int kLanes = 4, kRegisters = 32, kTileRows = 4, kTileVectors = 4;
#else
constexpr int kLanes = 4, kRegisters = 16, kTileRows = 4, kTileVectors = 2;
#endif
constexpr int kVectorBytes = 4 * kLanes;

typedef float Floats __attribute__((vector_size(kVectorBytes), may_alias));
typedef int32_t Ints __attribute__((vector_size(kVectorBytes), may_alias));
typedef uint32_t Words __attribute__((vector_size(kVectorBytes), may_alias));
typedef int8_t Bytes __attribute__((vector_size(kVectorBytes), may_alias));

template <class T>
INLINE T load(const void* source) {
    T value;
    std::memcpy(&value, source, sizeof value);
    return value;
}

template <class T>
INLINE void store(void* destination, T value) {
    std::memcpy(destination, &value, sizeof value);
}

INLINE Floats splat(float value) { return value - Floats{}; }
INLINE Ints splat(int32_t value) { return value + Ints{}; }

// The dot products add four byte products to each lane:
//   dot(accumulators, u, s)         u in 0..127 (0..255 if kOffsetsSignedInput), s signed;
//   dot_signed(accumulators, w, x)  w any int8, x in -127..127 with 128 added if kOffsetsSignedInput.
// pack_bytes puts its four arguments, saturated, into the four bytes of each lane.
// load_fp16_scalar returns one value, but reads four.
#if defined(X86)

#if defined(AUDIOPY_AVX512)
using Native = __m512i;
using HalfNative = __m256i;
#else
using Native = __m256i;
using HalfNative = __m128i;
#endif

INLINE Floats fma(Floats a, Floats b, Floats c) { return X86(fmadd_ps)(a, b, c); }
INLINE Floats max(Floats a, Floats b) { return X86(max_ps)(a, b); }
INLINE Floats sqrt(Floats a) { return X86(sqrt_ps)(a); }
INLINE Ints round(Floats a) { return (Ints)X86(cvtps_epi32)(a); }
INLINE Floats load_fp16(const uint16_t* source) { return X86(cvtph_ps)(load<HalfNative>(source)); }
INLINE float load_fp16_scalar(const uint8_t* source) { return _mm_cvtss_f32(_mm_cvtph_ps(_mm_loadu_si64(source))); }
INLINE Ints load_uint16(const uint8_t* source) { return (Ints)X86(cvtepu16_epi32)(load<HalfNative>(source)); }
INLINE void store_fp16(uint16_t* out, Floats a) { store(out, X86(cvtps_ph)(a, _MM_FROUND_TO_NEAREST_INT)); }

INLINE Ints pack_bytes(Ints a, Ints b, Ints c, Ints d) {
    const Native packed =
        X86(packs_epi16)(X86(packs_epi32)((Native)a, (Native)b), X86(packs_epi32)((Native)c, (Native)d));
    Ints order;
    UNROLLED_FOR (int lane = 0; lane < kLanes; ++lane) order[lane] = 0x0c080400 + lane % 4 * 0x01010101;
    return (Ints)X86(shuffle_epi8)(packed, (Native)order);
}

#if defined(AUDIOPY_AVX512)
INLINE Ints load_bytes(const uint8_t* source) { return (Ints)_mm512_cvtepi8_epi32(load<__m128i>(source)); }
INLINE void store_bytes(int8_t* out, Ints a) { store(out, _mm512_cvtsepi32_epi8((Native)a)); }
INLINE Words load_repeating_32_bytes(const uint8_t* source) {
    return (Words)_mm512_broadcast_i64x4(load<HalfNative>(source));
}
#else
INLINE Ints load_bytes(const uint8_t* source) { return (Ints)_mm256_cvtepi8_epi32(_mm_loadu_si64(source)); }
INLINE void store_bytes(int8_t* out, Ints a) {
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((Native)a), _mm256_extracti128_si256((Native)a, 1));
    store(out, _mm_cvtsi128_si64(_mm_packs_epi16(shorts, shorts)));
}
INLINE Words load_repeating_32_bytes(const uint8_t* source) { return load<Words>(source); }
#endif

#if defined(AUDIOPY_AVX512) || defined(__AVXVNNI__)
constexpr bool kOffsetsSignedInput = true;

// In assembly because GCC 12 copies and spills the accumulators around the intrinsic.
INLINE Ints dot(Ints accumulators, Ints u, Ints s) {
#if defined(AUDIOPY_AVX512)
    asm("vpdpbusd %2, %1, %0" : "+v"(accumulators) : "v"(u), "v"(s));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(accumulators) : "x"(u), "x"(s));
#endif
    return accumulators;
}
INLINE Ints dot_signed(Ints accumulators, Ints w, Ints x) { return dot(accumulators, x, w); }
#else
constexpr bool kOffsetsSignedInput = false;

#define AUDIOPY_INT16_ACCUMULATORS

// The additions are in assembly because the compiler would reassociate them and copy registers.
INLINE Ints dot_partial(Ints partial, Ints u, Ints s) {
    Ints sums;
    asm("vpaddw %2, %1, %0" : "=x"(sums) : "x"(partial), "x"(_mm256_maddubs_epi16((Native)u, (Native)s)));
    return sums;
}
INLINE Ints reduce_to_int32(Ints partial) { return (Ints)_mm256_madd_epi16((Native)partial, _mm256_set1_epi16(1)); }

// The sum of two byte products is at most 2 * 128 * 127, so the 16-bit intermediate cannot saturate.
INLINE Ints dot(Ints accumulators, Ints u, Ints s) {
    asm("vpaddd %1, %0, %0"
        : "+x"(accumulators)
        : "x"(reduce_to_int32((Ints)_mm256_maddubs_epi16((Native)u, (Native)s))));
    return accumulators;
}
INLINE Ints dot_signed(Ints accumulators, Ints w, Ints x) {
    return dot(accumulators, (Ints)_mm256_abs_epi8((Native)w), (Ints)_mm256_sign_epi8((Native)x, (Native)w));
}
#endif

#else  // four lanes

constexpr bool kOffsetsSignedInput = false;
typedef int8_t FourBytes __attribute__((vector_size(4)));
typedef uint16_t FourShorts __attribute__((vector_size(8)));

INLINE Ints load_bytes(const uint8_t* source) { return __builtin_convertvector(load<FourBytes>(source), Ints); }
INLINE Ints load_uint16(const uint8_t* source) { return __builtin_convertvector(load<FourShorts>(source), Ints); }
INLINE Words load_repeating_32_bytes(const uint8_t* source) { return load<Words>(source); }

#if defined(AUDIOPY_NEON)
INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
INLINE Floats max(Floats a, Floats b) { return vmaxnmq_f32(a, b); }
INLINE Floats sqrt(Floats a) { return vsqrtq_f32(a); }
INLINE Ints round(Floats a) { return vcvtnq_s32_f32(a); }
INLINE Floats load_fp16(const uint16_t* source) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(source))); }
INLINE void store_fp16(uint16_t* out, Floats a) { vst1_u16(out, vreinterpret_u16_f16(vcvt_f16_f32(a))); }
INLINE Ints dot(Ints accumulators, Ints u, Ints s) { return vdotq_s32(accumulators, (int8x16_t)u, (int8x16_t)s); }

INLINE Ints pack_bytes(Ints a, Ints b, Ints c, Ints d) {
    const int8x16_t packed =
        vqmovn_high_s16(vqmovn_s16(vqmovn_high_s32(vqmovn_s32(a), b)), vqmovn_high_s32(vqmovn_s32(c), d));
    return (Ints)vqtbl1q_s8(packed, uint8x16_t{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15});
}
#else
INLINE Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }
INLINE Floats sqrt(Floats a) {
    UNROLLED_FOR (int lane = 0; lane < kLanes; ++lane) a[lane] = __builtin_sqrtf(a[lane]);
    return a;
}

// Adding 1.5 * 2^23 leaves the nearest integer in the low bits. Callers keep `a` far below 2^22.
INLINE Ints round(Floats a) { return (Ints)(max(a, splat(-0x1p21f)) + 0x1.8p23f) - (Ints)splat(0x1.8p23f); }

// Shifts the fields to their float32 positions and corrects the exponent bias, which also handles subnormal values.
INLINE Floats load_fp16(const uint16_t* source) {
    const Words bits = {source[0], source[1], source[2], source[3]};
    return (Floats)((bits & 0x7fff) << 13 | (bits & 0x8000) << 16) * 0x1p112f;
}
INLINE void store_fp16(uint16_t* out, Floats a) {
    ggml_fp32_to_fp16_row(reinterpret_cast<const float*>(&a), out, kLanes);
}

INLINE Ints dot(Ints accumulators, Ints u, Ints s) {
    typedef int16_t Shorts __attribute__((vector_size(kVectorBytes)));
    const auto extend_low_bytes = [](Ints v) { return (Shorts)((Words)v << 8) >> 8; };
    const Ints pair_sums = (Ints)(extend_low_bytes(u) * extend_low_bytes(s) + ((Shorts)u >> 8) * ((Shorts)s >> 8));
    return accumulators + ((Ints)((Words)pair_sums << 16) >> 16) + (pair_sums >> 16);
}

INLINE Ints pack_bytes(Ints a, Ints b, Ints c, Ints d) {
    const auto saturate_to_byte = [](Ints v) {
        return (Words)(v < -128 ? splat(-128) : v > 127 ? splat(127) : v) & 0xff;
    };
    return (Ints)(saturate_to_byte(a) | saturate_to_byte(b) << 8 | saturate_to_byte(c) << 16 |
                  saturate_to_byte(d) << 24);
}
#endif

INLINE float load_fp16_scalar(const uint8_t* source) { return load_fp16(reinterpret_cast<const uint16_t*>(source))[0]; }
INLINE Ints dot_signed(Ints accumulators, Ints w, Ints x) { return dot(accumulators, w, x); }
INLINE void store_bytes(int8_t* out, Ints a) { store(out, __builtin_convertvector(a, FourBytes)); }

#endif

// dot_partial is dot for small operands, and reduce_to_int32 converts its partial sums to int32. AVX2 accumulates them
// in 16 bits, which halves its multiplications. That holds kMaxInt16Dots of them if `u` is in 0..3.
constexpr int kMaxInt16Dots = 32;
#if defined(AUDIOPY_INT16_ACCUMULATORS)
constexpr bool kHasInt16Accumulators = true;
#else
constexpr bool kHasInt16Accumulators = false;
INLINE Ints dot_partial(Ints partial, Ints u, Ints s) { return dot(partial, u, s); }
INLINE Ints reduce_to_int32(Ints partial) { return partial; }
#endif

// Stores the `values` whose `keys` are at least `threshold` contiguously, and returns their count. It may write a whole
// vector to `out`.
INLINE int compress_store_at_least(int32_t* out, Ints values, Floats keys, float threshold) {
#if defined(AUDIOPY_AVX512)
    const __mmask16 is_selected = _mm512_cmp_ps_mask(keys, splat(threshold), _CMP_GE_OQ);
    store(out, _mm512_maskz_compress_epi32(is_selected, (Native)values));
    return __builtin_popcount(is_selected);
#else
    const Ints is_selected = keys >= threshold;
    int selected_count = 0;
    UNROLLED_FOR (int lane = 0; lane < kLanes; ++lane)
        out[selected_count] = values[lane], selected_count -= is_selected[lane];
    return selected_count;
#endif
}

}  // namespace
}  // namespace audiopy
