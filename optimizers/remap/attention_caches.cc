// A decoder appends each new key and value to its cache. These rules leave one copy of the cache in
// a step, where the step returns it, and none otherwise.
#include "optimizers/arithmetic/views.h"
#include "optimizers/rule.h"

namespace grapnel {
namespace {

// With more new positions, the products take far longer than the copies, and pack their operands.
constexpr int64_t kMostNewPositions = 12;

bool MayBeFew(int64_t positions) { return !IsKnown(positions) || positions <= kMostNewPositions; }

// ConcatV2(past, fresh), where `fresh` may have few positions.
struct Append {
  static std::optional<Append> Of(Term term) {
    const std::optional<Join> join = JoinOf(term);
    if (!join || join->adds_axis || join->parts.size() != 2) return std::nullopt;
    if (!MayBeFew(join->parts[1].shape().dim(join->axis))) return std::nullopt;
    return Append{join->parts[0], join->parts[1], join->axis};
  }

  Term past, fresh;
  int axis;
};

// The tensor that has `count` entries along `axis`, of which `term` is the one at `index`.
Term WholeOf(Term term, int axis, int64_t index, int64_t count) {
  const Term whole = term.input(0);
  if (axis >= whole.rank() || whole.shape().dim(axis) != count) return {};
  if (term.Is("Unpack"_op)) {
    const int64_t unpacked = term.attr("axis"_attr).integer();
    const bool is_along_axis = unpacked == axis || unpacked == axis - whole.rank();
    return is_along_axis && term.value().port == index ? whole : Term();
  }
  const std::optional<AxisSlice> slice = AxisSliceOf(term);
  return slice && slice->drops_axis && slice->axis == axis && slice->begin == index ? whole
                                                                                    : Term();
}

// stack(concat(past[i], fresh_i)) = concat(past, stack(fresh_i))
Outcome AppendToStack(Term root, Patch& patch) {
  GN_MATCH(root.target().has_fused_cpu_ops(), "not for grapnel's CPU runtime");
  const std::optional<Join> stack = JoinOf(root);
  const std::optional<Append> first = Append::Of(root.input(0));
  GN_MATCH(stack && first, "it does not stack caches that have just grown");
  const int64_t count = std::ssize(stack->parts);
  const Term past = WholeOf(first->past, stack->axis, 0, count);
  std::vector<Value> fresh;
  for (const Term part : stack->parts) {
    const std::optional<Append> append = Append::Of(part);
    GN_MATCH(append && append->axis == first->axis &&
                 WholeOf(append->past, stack->axis, std::ssize(fresh), count) == past,
             "the caches are not the entries of one tensor, in order");
    fresh.push_back(append->fresh);
  }
  const Value axis = patch.Scalar(first->axis + (first->axis >= stack->axis), DType::kInt32);
  return patch.Replace(root, patch.Add("ConcatV2"_op, {past, patch.Copy(root, fresh), axis}));
}

Outcome AttendToPast(Term root, Patch& patch) {
  GN_MATCH(root.target().has_fused_cpu_ops(), "not for grapnel's CPU runtime");
  GN_MATCH(!root.attr("has_past"_attr).boolean(), "it reads a cache already");
  const auto positions_axis = [&](absl::string_view axes) {
    return static_cast<int>(root.attr(axes).integers().end()[-2]);
  };
  GN_MATCH(
      root.rank() >= 2 && MayBeFew(root.input(0).shape().dim(positions_axis("query_axes"_attr))),
      "it has many queries");
  const std::optional<Append> keys = Append::Of(root.input(1).Sole());
  const std::optional<Append> values = Append::Of(root.input(2).Sole());
  GN_MATCH(keys && keys->axis == positions_axis("key_axes"_attr) && values &&
               values->axis == positions_axis("value_axes"_attr),
           "it is not the only reader of keys and values that have just grown");
  std::vector<Value> inputs = root.node().inputs;
  inputs[1] = keys->fresh;
  inputs[2] = values->fresh;
  inputs.insert(inputs.end(), {keys->past, values->past});
  std::vector<DType> types = root.attr("Toperands"_attr).types();
  types.insert(types.end(), 2, DType::kFloat);
  return patch.Replace(root, patch.Copy(root, inputs, {{"Toperands", types}, {"has_past", true}}));
}

}  // namespace

void AddAttentionCacheRules(Rules& rules) {
  rules.push_back({"append_to_stack", {"Pack"_op}, AppendToStack, Numerics::kExact});
  rules.push_back(
      {"attend_to_past", {"_Attention"_op}, AttendToPast, Numerics::kRounding, /*stage=*/1});
}

}  // namespace grapnel
