// A pre-norm encoder layer, and the table that stands in for the start of the first one.
#pragma once

#include "layers.h"

using Hidden = Fixed<kHidden>;
using Square = Linear<Width, Width>;

// The buffers that a block's passes share from layer to layer.
struct Workspace {
  explicit Workspace(long widest) : scratch{Panels(kRows * widest), Panels(kRows * widest)} {}

  Stream x{kRows}, error{kRows};  // The residual stream.
  Stream branch_error{kRows};
  Matrix<Bf16, Width> rounded{kRows};
  Matrix<Bf16, Hidden> hidden_error{kRows};
  Scratch scratch;
};

// These return the `finish` callback that takes a linear map's results.
template <class To>
auto setting(To& to) {
  return [&to](long row, long column, Vector x) { to.set(row, column, x); };
}

inline auto adding(Stream& to) {
  return [&to](long row, long column, Vector x) { to.add(row, column, x); };
}

// Computes attention's inputs from the residual stream, in the layers after the first.
class Projections {
 public:
  Projections(Parameters& all, const std::string& layer)
      : Projections(all, layer, all[layer + "self_attn.in_proj_weight"],
                    all[layer + "self_attn.in_proj_bias"]) {}

  void load() { norm_.load(), query_.load(), gap_.load(), value_.load(); }

  void forward(Workspace& work, Attention& attention) {
    norm_.forward(work.x);
    query_.input.fill(norm_);
    value_.input.fill(norm_);
    gap_.input.fill([&](long pair, long column) {
      return norm_(2 * pair, column) - norm_(2 * pair + 1, column);
    });
    query_.forward(setting(attention.query));
    value_.forward(setting(attention.value));
    gap_.forward(setting(attention.gap));
  }

  void backward(Workspace& work, const Attention& errors) {
    work.rounded.fill(errors.query);
    query_.backward(work.rounded, work.scratch, setting(work.branch_error));
    work.rounded.fill(errors.value);
    value_.backward(work.rounded, work.scratch, adding(work.branch_error));
    gap_error_.fill(errors.gap);
    gap_.backward(gap_error_, work.scratch, [&](long pair, long column, Vector error) {
      work.branch_error.add(2 * pair, column, error);
      work.branch_error.add(2 * pair + 1, column, -error);
    });
    norm_.backward(work.branch_error, work.error);
  }

 private:
  // The gap is linear in its input, so it takes one product, and no bias.
  Projections(Parameters& all, const std::string& layer, Parameter& weight, Parameter& bias)
      : norm_(all, layer + "norm1."),
        query_(weight, &bias, kRows),
        gap_(weight, nullptr, kPairs, kWidth),
        value_(weight, &bias, kRows, 2 * kWidth) {}

  Norm norm_;
  Square query_, gap_, value_;
  Matrix<Bf16, Width> gap_error_{kPairs};
};

// The rest of a layer: attention and the feedforward network, each added to the residual stream.
class Layer {
 public:
  Layer(Parameters& all, const std::string& layer, bool gelu)
      : out_(all[layer + "self_attn.out_proj.weight"], &all[layer + "self_attn.out_proj.bias"],
             kRows),
        norm_(all, layer + "norm2."),
        up_(all[layer + "linear1.weight"], &all[layer + "linear1.bias"], kRows),
        down_(all[layer + "linear2.weight"], &all[layer + "linear2.bias"], kRows),
        gelu_(gelu) {}

  void load() { out_.load(), norm_.load(), up_.load(), down_.load(); }

  template <bool training>
  void forward(Workspace& work) {
    attention.forward(out_.input);
    out_.forward(adding(work.x));
    norm_.forward(work.x);
    up_.input.fill(norm_);
    auto keep = [&](long row, long column, Activated hidden) {
      down_.input.set(row, column, hidden.value);
      if (training) slope_.set(row, column, hidden.slope);
    };
    if (gelu_)
      up_.forward([&](long row, long column, Vector x) { keep(row, column, gelu(x)); });
    else
      up_.forward([&](long row, long column, Vector x) { keep(row, column, relu(x)); });
    down_.forward(adding(work.x));
  }

  void backward(Workspace& work) {
    work.rounded.fill(work.error);
    down_.backward(work.rounded, work.scratch, [&](long row, long column, Vector error) {
      work.hidden_error.set(row, column, error * slope_(row, column));
    });
    up_.backward(work.hidden_error, work.scratch, setting(work.branch_error));
    norm_.backward(work.branch_error, work.error);
    work.rounded.fill(work.error);
    out_.backward(work.rounded, work.scratch, setting(work.branch_error));
    attention.backward(work.branch_error);
  }

  Attention attention;

 private:
  Square out_;
  Norm norm_;
  Linear<Width, Hidden> up_;
  Linear<Hidden, Width> down_;
  Matrix<Bf16, Hidden> slope_{kRows};
  const bool gelu_;
};

// The same table as `token_table` in torch_blocks.py.
// Row position · p + token holds its input, query, key and value.
class TokenTable {
 public:
  static constexpr long kInput = 0, kQuery = kWidth, kKey = 2 * kWidth, kValue = 3 * kWidth;
  static constexpr long kColumns = 4 * kWidth;

  TokenTable(Parameters& all, long p)
      : values(padded(2 * p, kRows)),
        errors(values.rows),
        p_(p),
        embedding_(all["embedding.weight"]),
        position_(all["position"]),
        norm_(all, "layers.0.norm1."),
        projection_(all["layers.0.self_attn.in_proj_weight"],
                    &all["layers.0.self_attn.in_proj_bias"], kRows) {}

  // Works out the selected seed's table.
  void forward(Workspace& work) {
    norm_.load(), projection_.load(), errors.clear();
    for (long first = 0; first < values.rows; first += kRows) {
      embed(work, first);
      work.x.each([&](long row, long column) {
        values.set(first + row, kInput + column, work.x(row, column));
      });
      projection_.forward(
          [&](long row, long column, Vector x) { values.set(first + row, kQuery + column, x); });
    }
  }

  void backward(Workspace& work) {
    for (long first = 0; first < values.rows; first += kRows) {
      embed(work, first);
      work.error.fill([&](long row, long column) { return errors(first + row, kInput + column); });
      rounded_.fill([&](long row, long column) { return errors(first + row, kQuery + column); });
      projection_.backward(rounded_, work.scratch, setting(work.branch_error));
      norm_.backward(work.branch_error, work.error);
      for (long row = first; row < std::min(first + kRows, 2 * p_); row++)
        for (long column = 0; column < kWidth; column += kLanes) {
          embedding_.gradient.add(row % p_, column, work.error(row - first, column));
          position_.gradient.add(row / p_, column, work.error(row - first, column));
        }
    }
  }

  Matrix<float, Fixed<kColumns>> values, errors;

 private:
  // Rows past the table's end repeat its last, and never get an error.
  void embed(Workspace& work, long first) {
    for (long row = 0; row < kRows; row++) {
      auto [position, token] = std::ldiv(std::min(first + row, 2 * p_ - 1), p_);
      for (long column = 0; column < kWidth; column += kLanes)
        work.x.set(row, column, embedding_(token, column) + position_(position, column));
    }
    norm_.forward(work.x);
    projection_.input.fill(norm_);
  }

  const long p_;
  Parameter &embedding_, &position_;
  Norm norm_;
  Linear<Width, Fixed<3 * kWidth>> projection_;
  Matrix<Bf16, Fixed<3 * kWidth>> rounded_{kRows};
};
