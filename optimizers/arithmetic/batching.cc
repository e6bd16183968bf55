// Runs many like branches as one, as a ranking model's embedding lookups are.
#include <algorithm>
#include <map>
#include <numeric>

#include "base/convert.h"
#include "optimizers/arithmetic/views.h"
#include "optimizers/rule.h"

namespace grapnel {
namespace {

using Lanes = std::vector<Term>;  // The same value of each branch.

constexpr int kFewestLanes = 4;
constexpr int kMaxDepth = 8;
constexpr size_t kMaxGroups = 64;
// Stacking copies the constants. A large table is left out, so that the small ones still merge.
constexpr int64_t kMaxStackedBytes = int64_t{256} << 20;
constexpr int64_t kMaxTableBytes = int64_t{16} << 20;

Lanes InputLanes(const Lanes& lanes, int index) {
  Lanes inputs;
  for (const Term lane : lanes) inputs.push_back(lane.input(index));
  return inputs;
}

bool SameConstant(Term a, Term b) {
  return a.constant() && b.constant() && (a == b || a.constant()->IdenticalTo(*b.constant()));
}

bool IsLookup(Term term) {
  const Tensor* table = term.If("GatherV2"_op).input(0).constant();
  const DType index = term.input(1).dtype();
  return table && table->rank() > 0 && table->size() > 0 && table->byte_size() <= kMaxTableBytes &&
         term.input(2).uniform() == 0 && term.attr("batch_dims"_attr).integer() == 0 &&
         !term.input(1).constant() && (index == DType::kInt32 || index == DType::kInt64);
}

// What two branches both do to give a value.
enum class Step { kNone, kConstant, kNextSlice, kLookup, kReduction, kView, kElementwise };

// Compares the branches of one join, which fails unless they agree along its other axes.
class Likeness {
 public:
  Likeness(const Lanes& parts, int joined_axis) {
    for (const Term part : parts) {
      for (int axis = 0; axis < part.rank() && part.rank() == parts[0].rank(); ++axis) {
        const int64_t dim = part.shape().dim(axis);
        if (axis != joined_axis && dim < kUnknownDim)
          equals_.try_emplace(dim, parts[0].shape().dim(axis));
      }
    }
  }

  Step CommonStep(Term a, Term b) const {
    if (!SameType(a, b)) return Step::kNone;
    if (a.constant() || b.constant()) {
      return a.constant() && b.constant() ? Step::kConstant : Step::kNone;
    }
    if (a.op() != b.op() || a.op().empty() || a.num_inputs() != b.num_inputs() ||
        a.node().outputs.size() != 1)
      return Step::kNone;
    if (const std::optional<AxisSlice> first = AxisSliceOf(a)) {
      const std::optional<AxisSlice> second = AxisSliceOf(b);
      const bool follows = second && a.input(0) == b.input(0) && first->drops_axis &&
                           second->drops_axis && first->axis == second->axis &&
                           first->begin + 1 == second->begin;
      return follows ? Step::kNextSlice : Step::kNone;
    }
    if (a.node().attrs != b.node().attrs || a.node().device != b.node().device) return Step::kNone;
    const auto agree = [&](int input) { return SameType(a.input(input), b.input(input)); };
    if (IsLookup(a)) return IsLookup(b) && agree(1) ? Step::kLookup : Step::kNone;
    if (ReducedAxes(a)) {
      return SameConstant(a.input(1), b.input(1)) && agree(0) ? Step::kReduction : Step::kNone;
    }
    if (a.Has(kView)) return ReshapeTarget(a.shape()) && agree(0) ? Step::kView : Step::kNone;
    for (int i = 0; i < a.num_inputs(); ++i) {
      const bool is_constant = a.input(i).constant() && b.input(i).constant();
      if (!agree(i) || (!is_constant && a.input(i).rank() != a.rank())) return Step::kNone;
    }
    return a.Has(kElementwise) ? Step::kElementwise : Step::kNone;
  }

  // Whether they do the same to lookups, or to neighbouring entries of one tensor.
  bool FollowsOn(Term a, Term b, int depth = 0) const {
    const Step step = depth < kMaxDepth ? CommonStep(a, b) : Step::kNone;
    // On grapnel's CPU, `join_lookups` does better with ids that would have to be packed.
    if (step == Step::kLookup && a.target().has_fused_cpu_ops()) {
      return FollowsOn(a.input(1), b.input(1), depth + 1);
    }
    const int operands = step == Step::kElementwise
                             ? a.num_inputs()
                             : step == Step::kReduction || step == Step::kView;
    for (int i = 0; i < operands; ++i) {
      if (!FollowsOn(a.input(i), b.input(i), depth + 1)) return false;
    }
    return step != Step::kNone;
  }

 private:
  bool SameType(Term a, Term b) const {
    const auto resolved = [&](int64_t dim) {
      const auto found = equals_.find(dim);
      return found == equals_.end() ? dim : found->second;
    };
    return a.dtype() == b.dtype() && a.rank() >= 0 && b.rank() >= 0 &&
           std::ranges::equal(a.shape().dims(), b.shape().dims(), ProvenEqual, resolved, resolved);
  }

  std::map<int64_t, int64_t> equals_;  // For a part's symbol, the first part's dimension.
};

// Builds the value that holds each lane's along a new first axis.
class Stacker {
 public:
  Stacker(const Likeness& likeness, Patch& patch) : likeness_(likeness), patch_(patch) {}

  bool is_too_large() const { return stacked_bytes_ > kMaxStackedBytes; }

  Value Stack(const Lanes& lanes, int depth = 0) {
    const std::vector<Value> key(lanes.begin(), lanes.end());
    if (const auto found = stacked_.find(key); found != stacked_.end()) return found->second;
    return stacked_[key] = Build(lanes, depth);
  }

 private:
  Step StepOf(const Lanes& lanes) const {
    const Step step = likeness_.CommonStep(lanes[0], lanes[1]);
    for (size_t i = 2; i < lanes.size(); ++i) {
      if (likeness_.CommonStep(lanes[i - 1], lanes[i]) != step) return Step::kNone;
    }
    return step;
  }

  Value Build(const Lanes& lanes, int depth) {
    const Term first = lanes[0];
    const auto count = static_cast<int64_t>(lanes.size());
    const auto operand = [&](int input) { return Stack(InputLanes(lanes, input), depth + 1); };
    switch (depth < 2 * kMaxDepth ? StepOf(lanes) : Step::kNone) {
      case Step::kNone:
        break;
      case Step::kConstant:
        return StackConstants(lanes, first.rank());
      case Step::kNextSlice:
        return StackSlices(first, count);
      case Step::kLookup:
        return StackLookups(InputLanes(lanes, 0), operand(1), first.input(1));
      case Step::kReduction: {
        Dims axes = *ReducedAxes(first);
        for (int64_t& axis : axes) ++axis;
        return patch_.Copy(first, {operand(0), patch_.Ints(axes, first.input(1).dtype())});
      }
      case Step::kView: {
        Dims target = *ReshapeTarget(first.shape());
        target.insert(target.begin(), count);
        return patch_.Add("Reshape"_op, {operand(0), patch_.Ints(target)});
      }
      case Step::kElementwise:
        return StackElementwise(lanes, depth);
    }
    return patch_.Add("Pack"_op, {lanes.begin(), lanes.end()});
  }

  Value StackSlices(Term first, int64_t count) {
    const Term source = first.input(0);
    AxisSlice slice = *AxisSliceOf(first);
    slice.size = count;
    Dims order(source.rank());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin(), order.begin() + slice.axis, order.begin() + slice.axis + 1);
    return AddTranspose(patch_, AddSlice(patch_, source, source.rank(), slice), order);
  }

  Value StackElementwise(const Lanes& lanes, int depth) {
    std::vector<Value> inputs;
    for (int i = 0; i < lanes[0].num_inputs(); ++i) {
      const Lanes operands = InputLanes(lanes, i);
      if (std::ranges::all_of(operands, [&](Term one) { return SameConstant(one, operands[0]); })) {
        inputs.push_back(operands[0]);
      } else if (std::ranges::all_of(operands, &Term::constant)) {
        inputs.push_back(StackConstants(operands, lanes[0].rank()));
      } else {
        inputs.push_back(Stack(operands, depth + 1));
      }
    }
    return patch_.Copy(lanes[0], inputs);
  }

  // `indices` stacks values like `index`. Each is still checked against its own table.
  Value StackLookups(const Lanes& tables, Value indices, Term index) {
    std::map<Value, int64_t> first_rows;
    std::vector<Tensor> distinct;
    Dims offsets, sizes;
    int64_t rows = 0;
    for (const Term table : tables) {
      const auto [entry, is_new] = first_rows.try_emplace(table, rows);
      offsets.push_back(entry->second);
      sizes.push_back(table.constant()->dim(0));
      if (!is_new) continue;
      distinct.push_back(*table.constant());
      rows += sizes.back();
    }
    const auto gather = [&](Value table, Value at, int batch_dims) {
      return patch_.Add("GatherV2"_op, {table, at, patch_.Scalar(batch_dims, DType::kInt32)},
                        {{"batch_dims", batch_dims}});
    };
    if (distinct.size() == 1) return gather(tables[0], indices, 0);
    if (distinct.size() == tables.size() && std::ranges::count(sizes, sizes[0]) == sizes.size()) {
      return gather(StackConstants(tables, tables[0].rank()), indices, 1);
    }

    for (const Tensor& table : distinct) stacked_bytes_ += table.byte_size();
    if (is_too_large()) return {};
    distinct.push_back(Tensor::Scalar<int32_t>(0));
    const Value joined = patch_.Constant(patch_.Compute("ConcatV2"_op, distinct));
    const auto by_lane = [&](const Dims& numbers) {
      Shape shape(index.rank() + 1, 1);
      shape[0] = static_cast<int64_t>(numbers.size());
      return patch_.Constant(
          Convert(Tensor::Of<int64_t>(shape, numbers), index.dtype()).value_or(Tensor()));
    };
    const Value is_inside = patch_.Add(
        "LogicalAnd"_op, {patch_.Add("GreaterEqual"_op, {indices, patch_.Scalar(0, index.dtype())}),
                          patch_.Add("Less"_op, {indices, by_lane(sizes)})});
    const Value moved = patch_.Add("AddV2"_op, {indices, by_lane(offsets)});
    const Value outside = patch_.Scalar(-1, index.dtype());
    return gather(joined, patch_.Add("SelectV2"_op, {is_inside, moved, outside}), 0);
  }

  // Each gains leading axes up to `rank`, as broadcasting would give it.
  Value StackConstants(const Lanes& lanes, int rank) {
    std::vector<Tensor> parts;
    for (const Term lane : lanes) {
      Shape shape = lane.constant()->shape();
      shape.insert(shape.begin(), rank - shape.size(), 1);
      parts.push_back(lane.constant()->Reshaped(shape));
      stacked_bytes_ += parts.back().byte_size();
    }
    return is_too_large() ? Value() : patch_.Constant(patch_.Compute("Pack"_op, parts));
  }

  const Likeness& likeness_;
  Patch& patch_;
  std::map<std::vector<Value>, Value> stacked_;
  int64_t stacked_bytes_ = 0;
};

// The places of the parts that follow on from each other.
std::vector<std::vector<int>> GroupBranches(const Lanes& parts, const Likeness& likeness) {
  std::vector<std::vector<int>> groups;
  for (int i = 0; i < parts.size(); ++i) {
    if (!parts[i].Sole() || parts[i].constant() || AxisSliceOf(parts[i])) continue;
    const auto end = groups.rbegin() + static_cast<int>(std::min(groups.size(), kMaxGroups));
    const auto group = std::find_if(groups.rbegin(), end, [&](const std::vector<int>& places) {
      return likeness.FollowsOn(parts[places.back()], parts[i]);
    });
    (group == end ? groups.emplace_back() : *group).push_back(i);
  }
  std::erase_if(groups,
                [](const std::vector<int>& places) { return places.size() < kFewestLanes; });
  return groups;
}

// The lanes of `stacked`, each like `lane`, joined along `axis`. Invalid if too little is known.
Value AddJoin(Patch& patch, Value stacked, Term lane, int64_t count, int axis, bool is_new_axis) {
  Dims order(lane.rank() + 1);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + 1, order.begin() + axis + 1);
  if (is_new_axis) return AddTranspose(patch, stacked, order);
  Dims joined = lane.shape().dims();
  joined[axis] = MultiplyDims(joined[axis], count);
  const std::optional<Dims> target = ReshapeTarget(joined);
  if (!target) return {};
  return patch.Add("Reshape"_op, {AddTranspose(patch, stacked, order), patch.Ints(*target)});
}

Outcome BatchBranches(Term root, Patch& patch) {
  const std::optional<Join> join = JoinOf(root);
  GN_MATCH(join && join->parts.size() >= kFewestLanes, "it has few parts, or an unknown axis");
  const auto& [parts, axis, is_pack] = *join;
  GN_MATCH(!is_pack || IsFloating(root.dtype()), "it may spell a shape");
  const Likeness likeness(parts, is_pack ? -1 : axis);
  const std::vector<std::vector<int>> groups = GroupBranches(parts, likeness);
  GN_MATCH(!groups.empty(),
           "it does not join like branches on lookups, or on neighbouring entries of one tensor");

  Stacker stacker(likeness, patch);
  std::vector<Value> inputs(parts.begin(), parts.end());
  for (const std::vector<int>& places : groups) {
    Lanes lanes;
    for (const int place : places) lanes.push_back(parts[place]);
    const int count = static_cast<int>(lanes.size());
    const Value stacked = stacker.Stack(lanes);
    GN_MATCH(!stacker.is_too_large(), "its constants are too large to copy");
    const bool is_one_part = is_pack ? count == parts.size() : places.back() - places[0] < count;
    const Value joined =
        is_one_part ? AddJoin(patch, stacked, lanes[0], count, axis, is_pack) : Value();
    if (joined.valid() && count == parts.size()) return patch.Replace(root, joined);
    if (joined.valid()) {
      for (const int place : places) inputs[place] = place == places[0] ? joined : Value();
      continue;
    }
    const Value apart = patch.Add("Unpack"_op, {stacked}, {{"num", count}});
    for (int i = 0; i < count; ++i) inputs[places[i]] = {apart.node, i};
  }
  std::erase(inputs, Value());
  if (!is_pack) inputs.push_back(root.inputs().back());
  return patch.Replace(root, patch.Copy(root, inputs));
}

}  // namespace

void AddBatchingRules(Rules& rules) {
  rules.push_back({"batch_branches",
                   {"ConcatV2"_op, "Pack"_op},
                   BatchBranches,
                   Numerics::kRounding,
                   /*stage=*/1});
}

}  // namespace grapnel
