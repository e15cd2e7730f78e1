// The three bf16 instructions that the C++ kernels use, in plain AVX-512, for CPUs without them.
// Pass it to the compiler with -include. Unlike the instructions, it keeps denormals.
#pragma once

#include <immintrin.h>

using Bits [[gnu::vector_size(64)]] = unsigned;

// To the nearest, and on a tie to the even one. A NaN stays one.
inline __m256i rounded_to_bf16(__m512 x) {
  const Bits bits = (Bits)x, nearest = bits + 0x7fff + (bits >> 16 & 1);
  return _mm512_cvtepi32_epi16((__m512i)((x == x ? nearest : bits | 0x400000) >> 16));
}

inline __m512i both_rounded_to_bf16(__m512 high, __m512 low) {
  return _mm512_inserti64x4(_mm512_castsi256_si512(rounded_to_bf16(low)), rounded_to_bf16(high), 1);
}

// In each lane the upper halves' product is added first.
inline __m512 add_bf16_products(__m512 sum, Bits a, Bits b) {
  sum = _mm512_fmadd_ps((__m512)(a & 0xffff0000), (__m512)(b & 0xffff0000), sum);
  return _mm512_fmadd_ps((__m512)(a << 16), (__m512)(b << 16), sum);
}

#define _mm512_cvtneps_pbh rounded_to_bf16
#define _mm512_cvtne2ps_pbh both_rounded_to_bf16
#define _mm512_dpbf16_ps(sum, a, b) add_bf16_products(sum, (Bits)(a), (Bits)(b))
