#include "grappler/shape_search.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "grappler/calls.h"

namespace grapnel {
namespace {

constexpr int kImageRank = 4;
constexpr int64_t kImageChannels = 3;
// Tried in order for open dimensions other than the batch.
constexpr int64_t kImageSizes[] = {
    kUsualImageSize, 32, 28, 48, 64, 80, 84, 96, 128, 256, 299, 416, 512};
constexpr int64_t kOtherSizes[] = {16, 1, 2, 3, 4, 10, 32, 64, 128, 1024, 16000};
// For a graph that has its batch size built in: each size up to the first of these, then the rest.
constexpr int64_t kLargeBatchSizes[] = {64, 100, 128, 256};
// A batch of one broadcasts, and so hides which axes it is tied to. Few layers have this size.
constexpr int64_t kProbeBatch = 11;
// Each trial makes the inputs and infers every shape of the graph, so a large graph gets fewer.
constexpr int64_t kMaxTrials = 512;
constexpr int64_t kMaxInferredNodes = 1 << 20;
constexpr int64_t kNodesPerInput = 16;  // Seeding a generator takes as long as inferring these.
constexpr size_t kMaxSizesAtErrors = 6;

// [height, width, 3], without a batch.
bool IsSingleImage(const OpenInput& input) {
  return input.kind == OpenInput::kDense &&
         input.shape == PartialShape{kUnknownDim, kUnknownDim, kImageChannels};
}

bool IsImage(const OpenInput& input) {
  return IsSingleImage(input) ||
         (input.kind == OpenInput::kDense && input.shape.rank() == kImageRank &&
          HasOpenInnerSize(input.shape));
}

// How well the needed nodes, and the nodes that they call, fit their inputs.
struct Fit {
  // An error hides those after it, so mending one need not leave fewer.
  bool GetsFurtherThan(const Fit& other) const {
    return other.errors > 0 && (errors == 0 || known_shapes > other.known_shapes);
  }

  int errors = INT32_MAX;
  int64_t known_shapes = -1;
  int64_t called_nodes = 0;
  Dims sizes_at_errors;  // Of the first failing nodes' inputs.
};

void NoteSizes(const Node& node, const Shapes& shapes, Dims& sizes) {
  for (const Value input : node.inputs) {
    const Dims& dims = shapes.shape(input).dims();
    // It is most often the innermost ones that must agree.
    for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
      if (*dim > 1 && sizes.size() < kMaxSizesAtErrors && std::ranges::count(sizes, *dim) == 0) {
        sizes.push_back(*dim);
      }
    }
  }
}

Fit FitOf(const Module& module, const Shapes& main, const std::vector<bool>& needed) {
  Fit fit{.errors = 0, .known_shapes = 0};
  std::vector<std::pair<const Graph*, const Shapes*>> scopes = {{&module.graph, &main}};
  absl::flat_hash_set<const Shapes*> seen;
  for (size_t next = 0; next < scopes.size(); ++next) {
    const auto [graph, shapes] = scopes[next];
    if (next > 0) fit.called_nodes += graph->node_count();
    for (const NodeId id : graph->NodeIds()) {
      if (next == 0 && !needed[id]) continue;
      fit.known_shapes += shapes->shape({id}).is_known();
      if (!shapes->error(id).ok()) {
        ++fit.errors;
        NoteSizes(graph->node(id), *shapes, fit.sizes_at_errors);
      }
      const std::optional<CallSite> call = FindCallSite(module, graph->node(id));
      if (!call) continue;
      for (const Function* function : call->functions) {
        const std::pair scope(&function->body, shapes->callee(id, function->name));
        if (scope.second && seen.insert(scope.second).second) scopes.emplace_back(scope);
      }
    }
  }
  return fit;
}

struct Trial {
  ShapeChoice choice;
  Fit fit;
  std::shared_ptr<const Shapes> shapes;
};

// Keeps the choice with the fewest shape errors, and stops looking once there are none.
class ShapeSearch {
 public:
  ShapeSearch(const Module& module, std::vector<OpenInput>& inputs, const std::vector<bool>& needed,
              const ExampleSettings& settings, const TrialFeeds& feeds_for)
      : module_(module),
        inputs_(inputs),
        needed_(needed),
        settings_(settings),
        feeds_for_(feeds_for) {}

  ShapeChoice Run() {
    const std::vector<int64_t> lengths = Lengths();
    ShapeChoice first{settings_.batch.value_or(1), lengths[0]};
    for (const OpenInput& input : inputs_) first.inputs.push_back({.last_size = input.last_size});
    const bool has_open_size = !std::ranges::all_of(inputs_, &OpenInput::is_declared);
    const bool has_open_batch =
        !settings_.batch &&
        !std::ranges::all_of(inputs_, &PartialShape::is_known, &OpenInput::shape);
    if (!has_open_size && !has_open_batch) return first;

    if (has_open_size) first.inputs = FindBatchAxes(first);
    best_ = Evaluate(first);
    for (int rank = 1; rank <= kImageRank; ++rank) TryRank(rank, lengths[0]);
    TryRanksInTurn();
    TryLastSizes(best_);
    TryGivenSizes(has_open_batch);
    for (size_t i = 1; has_open_size && i < lengths.size(); ++i) {
      Try({best_.choice.batch, lengths[i], best_.choice.inputs});
    }
    for (size_t i = 1; i < lengths.size(); ++i) TryRank(2, lengths[i]);
    if (has_open_batch) TryBatches(std::nullopt);
    // Inputs that are joined along their first axis need not agree on it.
    for (size_t i = 0; has_open_batch && inputs_.size() > 1 && i < inputs_.size(); ++i) {
      if (!inputs_[i].shape.is_known() && !is_over()) TryBatches(i);
    }
    if (best_.fit.errors > 0 && best_.shapes) MatchOtherOperands(*best_.shapes);
    return best_.choice;
  }

 private:
  std::vector<int64_t> Lengths() const {
    if (settings_.length > 0) return {settings_.length};
    std::vector<int64_t> sizes(std::begin(kOtherSizes), std::end(kOtherSizes));
    if (std::ranges::any_of(inputs_, IsImage)) {
      sizes.assign(std::begin(kImageSizes), std::end(kImageSizes));
    }
    if (settings_.likely_length > 0) sizes.insert(sizes.begin(), settings_.likely_length);
    return sizes;
  }

  // The batch is an input's first axis, unless the graph ties another of its axes to the batch.
  std::vector<ShapeChoice::OfInput> FindBatchAxes(ShapeChoice choice) {
    const auto is_movable = [](const OpenInput& input) {
      return input.kind == OpenInput::kDense && input.shape.has_rank() && !input.is_declared;
    };
    const bool has_other_batch = inputs_.size() > 1 || settings_.batch;
    if (!has_other_batch || std::ranges::none_of(inputs_, is_movable)) return choice.inputs;
    // A given input's batch is not ours to vary.
    if (settings_.given_sizes.empty()) choice.batch = kProbeBatch + (choice.length == kProbeBatch);
    const Trial start = Evaluate(choice);
    Trial best = start;
    // From the last input, so that the first keeps its first axis where either could give way.
    for (size_t i = inputs_.size(); i-- > 0;) {
      if (!is_movable(inputs_[i])) continue;
      for (int axis = 1; axis < inputs_[i].shape.rank() && best.fit.errors > 0; ++axis) {
        if (IsKnown(inputs_[i].shape.dim(axis))) continue;
        choice = best.choice;
        choice.inputs[i].batch_axis = axis;
        Advance(best, choice);
        // A cache has a like input for each layer.
        for (size_t like = 0; like < i; ++like) {
          if (inputs_[like].shape == inputs_[i].shape) choice.inputs[like].batch_axis = axis;
        }
        if (best.fit.errors > 0) Advance(best, choice);
      }
    }
    // Another axis of the probe's size may get further by chance, but hardly ever to the end.
    choice = best.choice;
    choice.length = std::max<int64_t>(choice.length - 1, 1);  // As in TryGivenSizes.
    const bool is_tied = best.fit.errors == 0 || WithLastSizes(best).fit.errors == 0 ||
                         Evaluate(choice).fit.errors == 0;
    return (is_tied ? best : start).choice.inputs;
  }

  // Gives that rank to each input without one, and then to all of them at once.
  void TryRank(int rank, int64_t length) {
    int open_count = 0;
    for (size_t i = 0; i < inputs_.size() && !is_over(); ++i) {
      if (inputs_[i].shape.has_rank()) continue;
      ShapeChoice choice{best_.choice.batch, length, best_.choice.inputs};
      choice.inputs[i].rank = rank;
      Try(choice);
      ++open_count;
    }
    if (open_count < 2) return;
    ShapeChoice all{best_.choice.batch, length, best_.choice.inputs};
    for (ShapeChoice::OfInput& input : all.inputs) input.rank = rank;
    Try(all);
  }

  // For inputs that need different ranks, each of which gets only as far as the next one's error.
  void TryRanksInTurn() {
    Trial trial = best_;
    for (bool advanced = true; std::exchange(advanced, false);) {
      for (size_t i = 0; i < inputs_.size(); ++i) {
        for (int rank = 1; !inputs_[i].shape.has_rank() && rank <= kImageRank; ++rank) {
          ShapeChoice choice = trial.choice;
          choice.inputs[i].rank = rank;
          advanced |= Advance(trial, choice);
        }
      }
    }
    if (trial.fit.errors < best_.fit.errors) best_ = std::move(trial);
  }

  // Gives inputs' open last axes the sizes that the failing nodes have: a layer's width, or the
  // length of a mask that covers a cache and the new tokens.
  Trial WithLastSizes(Trial trial) {
    for (bool advanced = true; std::exchange(advanced, false);) {
      for (const int64_t size : Dims(trial.fit.sizes_at_errors)) {
        for (size_t i = 0; i < inputs_.size() && !advanced && size != trial.choice.batch; ++i) {
          const PartialShape& shape = inputs_[i].shape;
          const int rank = shape.has_rank() ? shape.rank() : trial.choice.inputs[i].rank;
          if (rank < 2 || IsKnown(shape.dim(-1)) || size == trial.choice.length) continue;
          ShapeChoice choice = trial.choice;
          choice.inputs[i].last_size = size;
          advanced = Advance(trial, choice);
        }
      }
    }
    return trial;
  }

  void TryLastSizes(const Trial& start) {
    if (is_over()) return;
    Trial trial = WithLastSizes(start);
    if (trial.fit.errors == 0) best_ = std::move(trial);
  }

  // The batch and the length may lie on any axes of what the user gave.
  void TryGivenSizes(bool has_open_batch) {
    const ShapeChoice start = best_.choice;
    for (const int64_t batch : has_open_batch ? settings_.given_sizes : Dims{start.batch}) {
      for (const int64_t length :
           settings_.length > 0 ? Dims{start.length} : settings_.given_sizes) {
        if (!is_over()) TryLastSizes(Evaluate({batch, length, start.inputs}));
        // A cache lacks the new token that a given mask has.
        if (settings_.length == 0 && length > 1) Try({batch, length - 1, start.inputs}, 0);
      }
    }
  }

  // One input's own batch is taken only where it leaves no error.
  void TryBatches(std::optional<size_t> input) {
    const int tolerated = input ? 0 : INT32_MAX;
    const auto attempt = [&](int64_t batch) {
      Try({batch, best_.choice.length, best_.choice.inputs, input}, tolerated);
    };
    for (int64_t batch = 2; batch < kLargeBatchSizes[0]; ++batch) attempt(batch);
    std::ranges::for_each(kLargeBatchSizes, attempt);
  }

  // Labels that do not fit the prediction that they are compared with take its shape.
  void MatchOtherOperands(const Shapes& shapes) {
    for (OpenInput& input : inputs_) {
      if (input.kind != OpenInput::kDense) continue;
      for (const Reader& reader : input.parts[0].readers) {
        const Node& node = *reader.node;
        if (reader.graph != &module_.graph || !reader.sees_same_shape || !node.Has(kElementwise) ||
            node.inputs.size() != 2 || shapes.error(module_.graph.Find(node.name)).ok()) {
          continue;
        }
        const PartialShape& other = shapes.shape(node.inputs[1 - reader.input]);
        if (other.is_known() && input.shape.Accepts(other.dims())) {
          input.shape = other;
          return;
        }
      }
    }
  }

  bool is_spent() const { return trials_ >= kMaxTrials || inferred_nodes_ > kMaxInferredNodes; }
  bool is_over() const { return best_.fit.errors == 0 || is_spent(); }

  // With the worst of fits where it cannot be tried.
  Trial Evaluate(const ShapeChoice& choice) {
    if (is_spent()) return {choice};
    ++trials_;
    inferred_nodes_ += module_.graph.node_count() + kNodesPerInput * std::ssize(inputs_);
    const StatusOr<Feeds> feeds = feeds_for_(choice);
    if (!feeds.ok()) return {choice};
    auto shapes = Shapes::Infer(module_, module_.graph, *feeds, {.trust_examples = true});
    if (!shapes.ok()) return {choice};
    const Fit fit = FitOf(module_, *shapes, needed_);
    inferred_nodes_ += fit.called_nodes;
    return {choice, fit, std::make_shared<const Shapes>(*std::move(shapes))};
  }

  void Try(const ShapeChoice& choice, int tolerated_errors = INT32_MAX) {
    if (is_over()) return;
    Trial trial = Evaluate(choice);
    if (trial.fit.errors < best_.fit.errors && trial.fit.errors <= tolerated_errors) {
      best_ = std::move(trial);
    }
  }

  // Whether the choice got further than `current`, and so replaced it.
  bool Advance(Trial& current, const ShapeChoice& choice) {
    if (current.fit.errors == 0) return false;
    Trial trial = Evaluate(choice);
    if (!trial.fit.GetsFurtherThan(current.fit)) return false;
    current = std::move(trial);
    return true;
  }

  const Module& module_;
  std::vector<OpenInput>& inputs_;
  const std::vector<bool>& needed_;
  const ExampleSettings& settings_;
  const TrialFeeds& feeds_for_;
  Trial best_;
  int64_t trials_ = 0;
  int64_t inferred_nodes_ = 0;
};

}  // namespace

ShapeChoice::Completed ShapeChoice::Complete(const OpenInput& input, size_t index) const {
  const OfInput& own = inputs[index];
  if (IsSingleImage(input) && own.batch_axis == 0) {
    return {{length, length, kImageChannels}, /*has_batch=*/false, /*has_length=*/true};
  }
  Completed result{input.shape.has_rank() ? input.shape.dims() : Dims(own.rank, kUnknownDim)};
  Shape& shape = result.shape;
  // With channels first, those are known and the last axis is a width.
  const bool ends_in_channels = input.kind == OpenInput::kDense && shape.size() == kImageRank &&
                                (!IsKnown(shape[1]) || shape[1] > 4);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (IsKnown(shape[axis])) continue;
    const bool is_last = axis + 1 == std::ssize(shape);
    if (is_last && IsKnown(own.last_size)) {
      shape[axis] = own.last_size;
    } else if (axis == own.batch_axis) {
      shape[axis] = batched_input.value_or(index) == index ? batch : 1;
      result.has_batch = true;
    } else if (is_last && ends_in_channels) {
      shape[axis] = kImageChannels;
    } else {
      shape[axis] = length;
      result.has_length = true;
    }
  }
  return result;
}

ShapeChoice SearchShapes(const Module& module, std::vector<OpenInput>& inputs,
                         const std::vector<bool>& needed, const ExampleSettings& settings,
                         const TrialFeeds& feeds_for) {
  return ShapeSearch(module, inputs, needed, settings, feeds_for).Run();
}

}  // namespace grapnel
