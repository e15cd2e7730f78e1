// Matrices in fp32 and bf16, and the product of two bf16 ones, summed in fp32.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

#include "vectors.h"

// A size is either a long, or Fixed where the compiler should know it.
template <long size>
using Fixed = std::integral_constant<long, size>;

using Bf16 = uint16_t;
// The dot-product instruction takes two bf16 to a lane: neighbours along the summed axis.
using Couple [[gnu::may_alias]] = uint32_t;

// A product is worked out in tiles that fit the registers. Columns are padded to whole tiles.
constexpr long kTileRows = 8, kTileColumns = 2 * kLanes;

constexpr long padded(long count, long unit = kTileColumns) {
  return (count + unit - 1) / unit * unit;
}

// An aligned row-major matrix that starts as zero. It is read and written a Vector at a time.
template <class Number, class Columns = long>
class Matrix {
 public:
  explicit Matrix(long rows, Columns columns = {})
      : rows(rows), columns(columns), lines_(rows * columns * sizeof(Number) / sizeof(Line)) {}

  Number* at(long row, long column) const {
    return (Number*)lines_.data() + row * columns + column;
  }

  Vector operator()(long row, long column) const {
    if constexpr (std::is_same_v<Number, float>)
      return _mm512_load_ps(at(row, column));
    else
      return (Vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(*(__m256i*)at(row, column)), 16);
  }

  void set(long row, long column, Vector x) {
    if constexpr (std::is_same_v<Number, float>)
      *(Floats*)at(row, column) = x;
    else
      *(Halves*)at(row, column) = (Halves)_mm512_cvtneps_pbh(x);
  }

  void add(long row, long column, Vector x) { set(row, column, (*this)(row, column) + x); }

  template <class Source>
  void fill(const Source& source) {
    each([&](long row, long column) { set(row, column, source(row, column)); });
  }

  template <class Visit>
  void each(Visit visit) const {
    for (long row = 0; row < rows; row++)
      for (long column = 0; column < columns; column += kLanes) visit(row, column);
  }

  void clear() { std::memset(at(0, 0), 0, lines_.size() * sizeof(Line)); }

  const long rows;
  const Columns columns;

 private:
  // Unlike the intrinsics' types, these alias only their elements: a store leaves pointers cached.
  using Floats [[gnu::vector_size(64)]] = float;
  using Halves [[gnu::vector_size(32)]] = Bf16;
  struct alignas(64) Line {
    Number numbers[64 / sizeof(Number)];
  };
  std::vector<Line> lines_;
};

// A bf16 matrix in the order that a product reads it: [tile of columns][couple of rows][column].
class Panels {
 public:
  explicit Panels(long numbers) : couples_(1, numbers) {}

  const Couple* at(long couple, long column) const {
    return (Couple*)couples_.at(0, 0) + offset(couple, column);
  }

  template <class Columns>
  void set(const Matrix<Bf16, Columns>& from) {
    const auto low = _mm512_set_epi16(47, 15, 46, 14, 45, 13, 44, 12, 43, 11, 42, 10, 41, 9, 40, 8,
                                      39, 7, 38, 6, 37, 5, 36, 4, 35, 3, 34, 2, 33, 1, 32, 0);
    const auto high = _mm512_add_epi16(low, _mm512_set1_epi16(kLanes));
    depth = from.rows / 2;
    for (long couple = 0; couple < depth; couple++)
      for (long column = 0; column < from.columns; column += kTileColumns) {
        auto even = *(__m512i*)from.at(2 * couple, column);
        auto odd = *(__m512i*)from.at(2 * couple + 1, column);
        auto to = (__m512i*)at(couple, column);
        to[0] = _mm512_permutex2var_epi16(even, low, odd);
        to[1] = _mm512_permutex2var_epi16(even, high, odd);
      }
  }

  template <class Columns>
  void set_transposed(const Matrix<Bf16, Columns>& from) {
    const auto lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
    depth = from.columns / 2;
    const auto down = _mm512_mullo_epi32(lanes, _mm512_set1_epi32(depth));
    for (long row = 0; row < from.rows; row += kLanes)
      for (long couple = 0; couple < depth; couple++)
        *(__m512i*)at(couple, row) = _mm512_i32gather_epi32(down, from.at(row, 2 * couple), 4);
  }

  Vector column_sums(long column) const {
    const auto ones = (__m512bh)_mm512_cvtne2ps_pbh(all(1), all(1));
    Vector sums[2] = {};
    for (long couple = 0; couple < depth; couple += 2)
      for (long i : {0, 1})
        sums[i] =
            _mm512_dpbf16_ps(sums[i], ones, (__m512bh)_mm512_load_si512(at(couple + i, column)));
    return sums[0] + sums[1];
  }

  long depth = 0;  // Couples of rows.

 private:
  size_t offset(size_t couple, size_t column) const {
    return (column / kTileColumns * depth + couple) * kTileColumns + column % kTileColumns;
  }

  Matrix<Bf16> couples_;
};

// Multiplies one tile. `left` moves by `across` from row to row, and by `along` on the summed axis.
// A whole model overflows a core's own cache, so `prefetch` is called at each couple.
template <class Prefetch, class Finish>
[[gnu::always_inline]] inline void multiply_tile(const Couple* left, long across, long along,
                                                 const Panels& panels, long row, long column,
                                                 Prefetch prefetch, Finish finish) {
  Vector sums[kTileRows][2] = {};
  auto right = (const __m512i*)panels.at(0, column);
  for (auto end = right + 2 * panels.depth; right != end; left += along, right += 2) {
    prefetch();
#pragma GCC unroll 8
    for (long i = 0; i < kTileRows; i++) {
      auto couple = (__m512bh)_mm512_set1_epi32(left[i * across]);
      sums[i][0] = _mm512_dpbf16_ps(sums[i][0], couple, (__m512bh)right[0]);
      sums[i][1] = _mm512_dpbf16_ps(sums[i][1], couple, (__m512bh)right[1]);
    }
  }
#pragma GCC unroll 8
  for (long i = 0; i < kTileRows; i++) {
    finish(row + i, column, sums[i][0]);
    finish(row + i, column + kLanes, sums[i][1]);
  }
}

// Calls finish(row, column, vector) for each Vector of left · right.
template <class Depth, class Finish>
[[gnu::flatten]] void multiply(const Matrix<Bf16, Depth>& left, const Panels& right, long columns,
                               Finish finish) {
  for (long column = 0; column < columns; column += kTileColumns) {
    // Eight tiles, a block's worth, fetch the next panel between them.
    const Couple* next = right.at(0, std::min(column + kTileColumns, columns - kTileColumns));
    auto prefetch = [&] { __builtin_prefetch(next, 0, 2), next += kTileColumns / 8; };
    for (long row = 0; row < left.rows; row += kTileRows)
      multiply_tile((Couple*)left.at(row, 0), left.columns / 2, 1, right, row, column, prefetch,
                    finish);
  }
}

// Adds leftᵀ · right to `columns` columns of `total`, from column `first`.
[[gnu::flatten]] inline void add_transposed_product(const Panels& left, const Panels& right,
                                                    Matrix<float>& total, long first,
                                                    long columns) {
  auto add = [&](long row, long column, Vector sum) { total.add(row, first + column, sum); };
  for (long row = 0; row < total.rows; row += kTileRows)
    for (long column = 0; column < columns; column += kTileColumns) {
      for (long i = 0; i < kTileRows; i++)
        for (long half : {0L, kLanes}) __builtin_prefetch(total.at(row + i, first + column + half));
      multiply_tile(left.at(0, row), 1, kTileColumns, right, row, column, [] {}, add);
    }
}
