// Sixteen floats at a time: the functions that the network needs of them.
#pragma once

#include <immintrin.h>

#include <cstddef>

using Vector = __m512;
constexpr long kLanes = 16;

inline Vector all(float x) { return _mm512_set1_ps(x); }

// The lanes that start at `column` and lie before `end`.
inline __mmask16 before(long end, long column) {
  return end - column >= kLanes ? 0xffff : end > column ? (1 << (end - column)) - 1 : 0;
}

// Gives each lane the sum over its group of `size` neighbouring lanes, a power of two.
template <long size = kLanes>
Vector group_sums(Vector x) {
  if (size > 1) x += _mm512_permute_ps(x, 0b10110001);
  if (size > 2) x += _mm512_permute_ps(x, 0b01001110);
  if (size > 4) x += _mm512_shuffle_f32x4(x, x, 0b10110001);
  if (size > 8) x += _mm512_shuffle_f32x4(x, x, 0b01001110);
  return x;
}

// A NaN stays one, so that a seed that diverges is seen to.
inline Vector clamp(Vector x, float edge) {
  return _mm512_min_ps(all(edge), _mm512_max_ps(all(-edge), x));
}

template <size_t terms>
Vector polynomial(const float (&coefficients)[terms], Vector x) {
  Vector total = all(coefficients[terms - 1]);
#pragma GCC unroll 16
  for (size_t power = terms - 1; power > 0; power--) total = total * x + coefficients[power - 1];
  return total;
}

// e^x = 2^n e^r with |r| <= ln(2) / 2, where the series is exact to fp32. ln 2 is in two parts.
inline Vector exponential(Vector x) {
  constexpr float series[] = {1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040};
  x = clamp(x, 120);
  Vector n = _mm512_roundscale_ps(x * 1.44269504f, _MM_FROUND_TO_NEAREST_INT);
  Vector r = x - n * 0.693145751953125f - n * 1.42860682e-6f;
  return _mm512_scalef_ps(polynomial(series, r), n);
}

inline Vector sigmoid(Vector x) { return 1 / (1 + exponential(-x)); }

// The polynomials of gelu.py, which the build defines.
constexpr float kNormal[] = {GELU_NORMAL}, kSlope[] = {GELU_SLOPE}, kEdge = GELU_EDGE;

template <size_t terms>
Vector gelu_fit(const float (&coefficients)[terms], Vector x) {
  x = clamp(x, kEdge);
  return x * polynomial(coefficients, x * x * (2 / (kEdge * kEdge)) - 1) + 0.5f;
}

inline Vector relu_slope(Vector x) { return x > 0 ? all(1) : all(0); }
