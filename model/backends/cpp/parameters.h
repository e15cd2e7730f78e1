// The ensemble's tensors, seen one seed at a time, with that seed's gradients and AdamW.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <string>

#include "matrix.h"

// These two structures are filled in by __init__.py.
struct Tensor {
  const char* name;
  float *weight, *first, *second;  // [seeds, rows, columns]. An evaluation has no moments.
  long rows, columns;
  bool decays;
};

struct Update {
  double beta1, beta2, eps, clip_norm, shrink, step_size, unbias;
};

// One weight tensor, with the selected seed's gradient and its update.
class Parameter {
 public:
  explicit Parameter(const Tensor& tensor)
      : gradient(tensor.first ? tensor.rows : 0, padded(tensor.columns)), tensor_(tensor) {}

  void select(long seed) {
    start_ = seed * tensor_.rows * tensor_.columns;
    if (gradient.rows) gradient.clear();
  }

  // The weights, and zero past the last column.
  Vector operator()(long row, long column) const { return load(tensor_.weight, row, column); }

  float squared_gradient() const {
    Vector sum = {};
    gradient.each(
        [&](long row, long column) { sum += gradient(row, column) * gradient(row, column); });
    return _mm512_reduce_add_ps(sum);
  }

  void update(const Update& rule, float scale) {
    const float beta1 = rule.beta1, rest1 = 1 - rule.beta1;
    const float beta2 = rule.beta2, rest2 = 1 - rule.beta2;
    const float eps = rule.eps, step_size = rule.step_size, unbias = rule.unbias;
    const float shrink = tensor_.decays ? rule.shrink : 1;
    gradient.each([&](long row, long column) {
      Vector grad = gradient(row, column) * scale;
      Vector first = load(tensor_.first, row, column) * beta1 + grad * rest1;
      Vector second = load(tensor_.second, row, column) * beta2 + grad * grad * rest2;
      Vector change = step_size * first / (_mm512_sqrt_ps(second) * unbias + eps);
      store(tensor_.weight, row, column, (*this)(row, column) * shrink - change);
      store(tensor_.first, row, column, first);
      store(tensor_.second, row, column, second);
    });
  }

  Matrix<float> gradient;

 private:
  // Weights and moments come from main memory. Asking this far ahead saves a tenth of a step.
  static constexpr long kAhead = 512;

  long index(long row, long column) const { return start_ + row * tensor_.columns + column; }

  Vector load(const float* from, long row, long column) const {
    from += index(row, column);
    __builtin_prefetch(from + kAhead);
    return _mm512_maskz_loadu_ps(before(tensor_.columns, column), from);
  }

  void store(float* to, long row, long column, Vector x) {
    _mm512_mask_storeu_ps(to + index(row, column), before(tensor_.columns, column), x);
  }

  const Tensor tensor_;
  long start_ = 0;
};

// All the weight tensors. One seed is selected at a time.
class Parameters {
 public:
  Parameters(const Tensor* tensors, long count) {
    for (long i = 0; i < count; i++) named_.emplace(tensors[i].name, tensors[i]);
  }

  Parameter& operator[](const std::string& name) { return named_.at(name); }

  // Selects a seed's weights, and sets the gradients to zero.
  void select(long seed) {
    for (auto& [name, parameter] : named_) parameter.select(seed);
  }

  // Returns the gradient's norm before clipping.
  float update(const Update& rule) {
    float squared = 0;
    for (auto& [name, parameter] : named_) squared += parameter.squared_gradient();
    const float norm = std::sqrt(squared);
    const float scale = rule.clip_norm ? std::min(rule.clip_norm / (norm + 1e-6), 1.0) : 1;
    for (auto& [name, parameter] : named_) parameter.update(rule, scale);
    return norm;
  }

 private:
  std::map<std::string, Parameter> named_;
};
