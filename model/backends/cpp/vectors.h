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

// An activation function at some point.
struct Activated {
  Vector value, slope;
};

inline Activated relu(Vector x) {
  const Vector slope = x > 0 ? all(1) : all(0);
  return {x * slope, slope};
}

// The cubics of gelu_spline.py, which the build defines. Two registers hold a power's coefficients.
alignas(64) constexpr float kCubics[4][2 * kLanes] = {GELU_CUBICS};
constexpr float kKnotsPerUnit = 1 / GELU_SPACING;

inline Activated gelu(Vector x) {
  const Vector place = _mm512_max_ps(x * kKnotsPerUnit + float(kLanes), all(0));
  const auto piece = _mm512_cvttps_epi32(_mm512_min_ps(place, all(2 * kLanes - 1)));
  auto coefficient = [&](long power) {
    const float* row = kCubics[power];
    return _mm512_permutex2var_ps(_mm512_load_ps(row), piece, _mm512_load_ps(row + kLanes));
  };
  const Vector top = coefficient(3), line = top * x + coefficient(2);
  const Vector parabola = line * x + coefficient(1);
  return {parabola * x + coefficient(0), (top * x + line) * x + parabola};
}
