// The whole network and its loss, and the two kernels: a training step and an evaluation.
//
// Seeds are taken one by one, so none depends on the others. Nothing is kept between calls.

#include <optional>

#include "encoder.h"

// These two structures are filled in by __init__.py.
struct Model {
  long seeds, tokens, classes, layers;
  bool gelu, final_norm, mse;
  const Tensor* tensors;
  long tensor_count;
};

struct Example {
  long tokens[2], label;
};

namespace {

// Up to kPairs examples. A short block repeats its last one.
struct Block {
  Block(const Example* examples, long total, long first)
      : examples(examples + first), count(std::min(kPairs, total - first)) {}
  const Example& operator[](long pair) const { return examples[std::min(pair, count - 1)]; }

  const Example* examples;
  long count;
};

// Takes a block of one seed's examples forwards to the loss, and backwards to the gradients.
class Network {
 public:
  explicit Network(const Model& model)
      : parameters(model.tensors, model.tensor_count),
        work(std::max({3 * kWidth, kHidden, padded(model.classes)})),
        model_(model),
        decoder_(parameters["decoder.weight"], &parameters["decoder.bias"], kPairs, 0,
                 padded(model.classes)),
        logits_(kPairs, padded(model.classes)),
        logit_errors_(kPairs, padded(model.classes)) {
    for (long index = 0; index < model.layers; index++) {
      const std::string name = "layers." + std::to_string(index) + ".";
      layers_.emplace_back(parameters, name, model.gelu);
      if (index > 0) projections_.emplace_back(parameters, name);
    }
    if (model.final_norm) norm_.emplace(parameters, "norm.");
  }

  void select(long seed) {
    parameters.select(seed);
    for (auto& layer : layers_) layer.load();
    for (auto& projections : projections_) projections.load();
    if (norm_) norm_->load();
    decoder_.load();
  }

  template <bool training>
  void forward(const Block& block, const float* table) {
    look_up(block, table);
    for (long index = 0; index < model_.layers; index++) {
      if (index > 0) projections_[index - 1].forward(work, layers_[index].attention);
      layers_[index].forward<training>(work);
    }
    if (norm_) norm_->forward(work.x), work.x.fill(*norm_);
    pooled.fill([&](long pair, long column) {
      return (work.x(2 * pair, column) + work.x(2 * pair + 1, column)) * 0.5f;
    });
    decoder_.input.fill(pooled);
    decoder_.forward(setting(logits_));
  }

  // Whether the label is strictly ahead: no other class scores as high.
  bool is_correct(long pair, long label) const {
    const Vector own = all(*logits_.at(pair, label));
    long as_high = 0;
    for (long column = 0; column < model_.classes; column += kLanes)
      as_high += __builtin_popcount(
          _mm512_mask_cmp_ps_mask(classes(column), logits_(pair, column), own, _CMP_GE_OQ));
    return as_high == 1;
  }

  // Returns a pair's loss, and replaces its logits by the loss's gradient.
  float loss(long pair, long label) {
    return model_.mse ? squared_error(pair, label) : cross_entropy(pair, label);
  }

  // Adds the block's share of the mean loss's gradient to the parameters' and the table's.
  void backward(const Block& block, long batch_size, TokenTable& table) {
    for (long pair = 0; pair < block.count; pair++) loss(pair, block[pair].label);
    const float share = 1.0f / batch_size;
    logit_errors_.fill([&](long pair, long column) {
      return pair < block.count ? logits_(pair, column) * share : all(0);
    });
    Stream& pooled_error = norm_ ? work.branch_error : work.error;
    decoder_.backward(logit_errors_, work.scratch, [&](long pair, long column, Vector error) {
      pooled_error.set(2 * pair, column, error * 0.5f);
      pooled_error.set(2 * pair + 1, column, error * 0.5f);
    });
    if (norm_) work.error.clear(), norm_->backward(pooled_error, work.error);
    for (long index = model_.layers - 1; index >= 0; index--) {
      layers_[index].backward(work);
      if (index > 0) projections_[index - 1].backward(work, layers_[index].attention);
    }
    scatter(block, table);
  }

  Parameters parameters;
  Workspace work;
  Stream pooled{kPairs};

 private:
  __mmask16 classes(long column) const { return before(model_.classes, column); }

  long table_row(const Block& block, long row) const {
    return row % 2 * model_.tokens + block[row / 2].tokens[row % 2];
  }

  void look_up(const Block& block, const float* table) {
    Attention& attention = layers_[0].attention;
    for (long row = 0; row < kRows; row++) {
      const float* entry = table + table_row(block, row) * TokenTable::kColumns;
      for (long column = 0; column < kWidth; column += kLanes) {
        auto part = [&](long first) { return _mm512_loadu_ps(entry + first + column); };
        work.x.set(row, column, part(TokenTable::kInput));
        attention.query.set(row, column, part(TokenTable::kQuery));
        attention.value.set(row, column, part(TokenTable::kValue));
        if (row % 2)
          attention.gap.add(row / 2, column, -part(TokenTable::kKey));
        else
          attention.gap.set(row / 2, column, part(TokenTable::kKey));
      }
    }
  }

  void scatter(const Block& block, TokenTable& table) const {
    const Attention& errors = layers_[0].attention;
    for (long row = 0; row < 2 * block.count; row++) {
      const long entry = table_row(block, row);
      const float sign = row % 2 ? -1 : 1;
      for (long column = 0; column < kWidth; column += kLanes) {
        table.errors.add(entry, TokenTable::kInput + column, work.error(row, column));
        table.errors.add(entry, TokenTable::kQuery + column, errors.query(row, column));
        table.errors.add(entry, TokenTable::kValue + column, errors.value(row, column));
        table.errors.add(entry, TokenTable::kKey + column, errors.gap(row / 2, column) * sign);
      }
    }
  }

  // In both losses the padding past the classes, whose logits are zero, keeps a gradient of zero.
  float cross_entropy(long pair, long label) {
    Vector tops = all(-INFINITY), sums = {};
    for (long column = 0; column < model_.classes; column += kLanes)
      tops = _mm512_mask_max_ps(tops, classes(column), tops, logits_(pair, column));
    const float top = _mm512_reduce_max_ps(tops), behind = top - *logits_.at(pair, label);
    for (long column = 0; column < model_.classes; column += kLanes) {
      Vector weight =
          _mm512_maskz_mov_ps(classes(column), exponential(logits_(pair, column) - top));
      logits_.set(pair, column, weight);
      sums += weight;
    }
    const float sum = _mm512_reduce_add_ps(sums);
    for (long column = 0; column < model_.classes; column += kLanes)
      logits_.set(pair, column, logits_(pair, column) / sum);
    *logits_.at(pair, label) -= 1;
    return behind + std::log(sum);
  }

  float squared_error(long pair, long label) {
    Vector sums = {};
    *logits_.at(pair, label) -= 1;
    for (long column = 0; column < model_.classes; column += kLanes) {
      sums += logits_(pair, column) * logits_(pair, column);
      logits_.set(pair, column, logits_(pair, column) * 2);
    }
    return _mm512_reduce_add_ps(sums);
  }

  const Model& model_;
  std::vector<Layer> layers_;
  std::vector<Projections> projections_;
  std::optional<Norm> norm_;
  Linear<Width, long> decoder_;
  Matrix<float> logits_;
  Matrix<Bf16> logit_errors_;
};

}  // namespace

// All else is hidden, so that builds for different models in one process share no symbol.
#define EXPORTED extern "C" __attribute__((visibility("default")))

// Updates the weights and moments from batches [seeds, size], and gives gradient norms [seeds].
EXPORTED void step(const Model& model, const Update& rule, const Example* batches, long size,
                   float* norms) {
  Network network(model);
  TokenTable table(network.parameters, model.tokens);
  for (long seed = 0; seed < model.seeds; seed++) {
    network.select(seed);
    table.forward(network.work);
    for (long first = 0; first < size; first += kPairs) {
      const Block block(batches + seed * size, size, first);
      network.forward<true>(block, table.values.at(0, 0));
      network.backward(block, size, table);
    }
    table.backward(network.work);
    norms[seed] = network.parameters.update(rule);
  }
}

// Gives losses and correctness [seeds, size], and representations [seeds, size, width].
EXPORTED void evaluate(const Model& model, const float* tables, const Example* examples, long size,
                       float* losses, bool* correct, float* pooled) {
  Network network(model);
  for (long seed = 0; seed < model.seeds; seed++) {
    network.select(seed);
    for (long first = 0; first < size; first += kPairs) {
      const Block block(examples, size, first);
      network.forward<false>(block, tables + seed * 2 * model.tokens * TokenTable::kColumns);
      const long start = seed * size + first;
      std::copy_n(network.pooled.at(0, 0), block.count * kWidth, pooled + start * kWidth);
      for (long pair = 0; pair < block.count; pair++) {
        correct[start + pair] = network.is_correct(pair, block[pair].label);
        losses[start + pair] = network.loss(pair, block[pair].label);
      }
    }
  }
}
