// The linear map, the layer norm and attention, forwards and backwards, on one block of pairs.
//
// Row 2i of a block is the first token of its pair i, and row 2i + 1 the second. An "error" is the
// gradient of the loss with respect to an activation. The build defines the model's three sizes.
#pragma once

#include <algorithm>

#include "parameters.h"

constexpr long kPairs = 32, kRows = 2 * kPairs;  // A block's activations stay in the cache.
constexpr long kWidth = WIDTH, kHeadWidth = WIDTH / HEADS, kHidden = FEEDFORWARD;

using Width = Fixed<kWidth>;
using Stream = Matrix<float, Width>;

// Room for a linear map's input and error while its weights' gradient is summed.
struct Scratch {
  Panels input, error;
};

// A linear map in bf16, with its backward pass.
template <class Inputs, class Outputs>
class Linear {
 public:
  // The map is `outputs` columns of the weight and of the bias, if any, from column `first`.
  Linear(Parameter& weight, Parameter* bias, long rows, long first = 0, Outputs outputs = {})
      : input(rows),
        weight_(weight),
        bias_(bias),
        first_(first),
        outputs_(outputs),
        offsets_(1, outputs),
        rounded_(Inputs{}, outputs),
        forward_(Inputs{} * outputs),
        backward_(training() ? Inputs{} * outputs : 0) {}

  // Loads the selected seed's weights.
  void load() {
    if (bias_) offsets_.fill([&](long, long column) { return (*bias_)(0, first_ + column); });
    rounded_.fill([&](long row, long column) { return weight_(row, first_ + column); });
    forward_.set(rounded_);
    if (training()) backward_.set_transposed(rounded_);
  }

  // Passes each Vector of the output to `finish`.
  template <class Finish>
  void forward(Finish finish) const {
    multiply(input, forward_, outputs_, [&](long row, long column, Vector sum) {
      finish(row, column, sum + offsets_(0, column));
    });
  }

  // Adds to the parameters' gradients, and passes each Vector of the input's error to `finish`.
  template <class Finish>
  void backward(const Matrix<Bf16, Outputs>& error, Scratch& scratch, Finish finish) {
    scratch.input.set(input);
    scratch.error.set(error);
    for (long column = 0; bias_ && column < outputs_; column += kLanes)
      bias_->gradient.add(0, first_ + column, scratch.error.column_sums(column));
    add_transposed_product(scratch.input, scratch.error, weight_.gradient, first_, outputs_);
    multiply(error, backward_, Inputs{}, finish);
  }

  Matrix<Bf16, Inputs> input;

 private:
  bool training() const { return weight_.gradient.rows; }

  Parameter& weight_;
  Parameter* bias_;
  const long first_;
  const Outputs outputs_;
  Matrix<float, Outputs> offsets_;
  Matrix<Bf16, Outputs> rounded_;
  Panels forward_, backward_;
};

// The sum of term(column) over `width` columns from `first`, in every lane that they cover.
template <long width, class Term>
Vector sum_over(long first, Term term) {
  Vector sum = term(first);
  for (long column = first + kLanes; column < first + width; column += kLanes) sum += term(column);
  return group_sums<width>(sum);
}

template <class Term>
Vector row_mean(Term term) {
  return sum_over<kWidth>(0, term) * (1.0f / kWidth);
}

// A layer norm, with its backward pass.
class Norm {
 public:
  Norm(Parameters& all, const std::string& name)
      : weight_(all[name + "weight"]), bias_(all[name + "bias"]) {}

  void load() {
    gain_.fill(weight_);
    offset_.fill(bias_);
  }

  void forward(const Stream& x) {
    for (long row = 0; row < kRows; row++) {
      Vector mean = row_mean([&](long column) { return x(row, column); });
      auto centred = [&](long column) { return x(row, column) - mean; };
      Vector variance = row_mean([&](long column) { return centred(column) * centred(column); });
      float scale = scales_[row] = 1 / std::sqrt(variance[0] + 1e-5f);
      for (long column = 0; column < kWidth; column += kLanes)
        unit_.set(row, column, centred(column) * scale);
    }
  }

  // Returns the output.
  Vector operator()(long row, long column) const {
    return unit_(row, column) * gain_(0, column) + offset_(0, column);
  }

  // Adds to the parameters' gradients, and the input's error to `total`.
  void backward(const Stream& error, Stream& total) {
    for (long row = 0; row < kRows; row++) {
      auto gained = [&](long column) { return error(row, column) * gain_(0, column); };
      Vector mean = row_mean(gained);
      Vector along = row_mean([&](long column) { return gained(column) * unit_(row, column); });
      for (long column = 0; column < kWidth; column += kLanes) {
        total.add(row, column, (gained(column) - mean - along * unit_(row, column)) * scales_[row]);
        weight_.gradient.add(0, column, error(row, column) * unit_(row, column));
        bias_.gradient.add(0, column, error(row, column));
      }
    }
  }

 private:
  Parameter &weight_, &bias_;
  Stream gain_{1}, offset_{1}, unit_{kRows};
  float scales_[kRows];
};

// Attention over a pair's two positions, with its backward pass.
// A softmax over two keys is a sigmoid of the query times the first key less the second.
class Attention {
 public:
  void forward(Matrix<Bf16, Width>& attended) {
    for (long row = 0; row < kRows; row++)
      for (long head = 0; head < kWidth; head += kSpan) {
        auto product = [&](long column) { return query(row, column) * gap(row / 2, column); };
        Vector share = sigmoid(sum_over<kHeadWidth>(head, product) * scale_);
        shares_.set(row, head / kSpan * kLanes, share);
        for (long column = head; column < head + kSpan; column += kLanes)
          attended.set(row, column, value(row | 1, column) + share * contrast(row / 2, column));
      }
  }

  // Replaces the query, the gap and the value by their errors.
  void backward(const Stream& error) {
    for (long pair = 0; pair < kPairs; pair++)
      for (long head = 0; head < kWidth; head += kSpan) {
        const long a = 2 * pair, b = a + 1;
        auto share = [&](long row) { return shares_(row, head / kSpan * kLanes); };
        auto score_error = [&](long row) {
          auto product = [&](long column) { return error(row, column) * contrast(pair, column); };
          return sum_over<kHeadWidth>(head, product) * share(row) * (1 - share(row)) * scale_;
        };
        const Vector of_a = score_error(a), of_b = score_error(b);
        for (long column = head; column < head + kSpan; column += kLanes) {
          Vector old_gap = gap(pair, column);
          gap.set(pair, column, of_a * query(a, column) + of_b * query(b, column));
          query.set(a, column, of_a * old_gap);
          query.set(b, column, of_b * old_gap);
          Vector first = share(a) * error(a, column) + share(b) * error(b, column);
          value.set(a, column, first);
          value.set(b, column, error(a, column) + error(b, column) - first);
        }
      }
  }

  Stream query{kRows}, gap{kPairs}, value{kRows};

 private:
  static constexpr long kSpan = std::max(kHeadWidth, kLanes);  // One head, or several narrow ones.

  Vector contrast(long pair, long column) const {
    return value(2 * pair, column) - value(2 * pair + 1, column);
  }

  const float scale_ = 1 / std::sqrt(float(kHeadWidth));
  Matrix<float, Fixed<kWidth / kSpan * kLanes>> shares_{kRows};
};
