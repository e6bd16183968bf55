// Embedding lookups that are joined become `_JoinedLookups`, which copies no table and stores
// nothing in between.
#include "ops/array/joined_lookups.h"

#include <algorithm>

#include "graph/interfaces/reduction.h"
#include "optimizers/arithmetic/views.h"
#include "optimizers/rule.h"

namespace grapnel {
namespace {

// x, where `ids` is select(x < 0, x + rows, x), as in Keras 3.
Term BeforeWrapping(Term ids, int64_t rows) {
  const Term x = ids.If("SelectV2"_op).input(2);
  const Term less = ids.input(0).If("Less"_op), sum = ids.input(1).If("AddV2"_op);
  const auto is_scalar = [](Term term, double value) {
    return term.rank() == 0 && term.uniform() == value;
  };
  const bool wraps = less.input(0) == x && is_scalar(less.input(1), 0) && sum.input(0) == x &&
                     is_scalar(sum.input(1), static_cast<double>(rows));
  return wraps ? x : Term();
}

struct Lookup {
  // `part` is a lookup, perhaps pooled and perhaps reshaped, that keeps its ids' first axes.
  static std::optional<Lookup> Of(Term part, int row_axes) {
    if (!part.Sole() || part.rank() < row_axes || part.dtype() != DType::kFloat) return {};
    const DimSpan dims = part.shape().dims();
    const Term result = part.Has(kView) ? part.input(0).Sole() : part;
    const std::optional<Dims> pooled = ReducedAxes(result);
    const Term gather = (pooled ? result.input(0).Sole() : result).If("GatherV2"_op);
    Lookup lookup{gather.input(0), gather.input(1)};
    const DType id = lookup.ids.dtype();
    if (lookup.table.rank() != 2 || gather.input(2).uniform() != 0 ||
        gather.attr("batch_dims"_attr).integer() != 0 || lookup.ids.rank() < row_axes ||
        (id != DType::kInt32 && id != DType::kInt64) || NumElements(dims.subspan(row_axes)) <= 0 ||
        !std::ranges::equal(dims.first(row_axes),
                            DimSpan(lookup.ids.shape().dims()).first(row_axes), ProvenEqual)) {
      return {};
    }
    if (pooled) {
      const Reduction& reduction = *result.As<Reduction>();
      bool pools_bag = reduction.adds() && pooled->size() == lookup.ids.rank() - row_axes;
      for (int axis = row_axes; axis < lookup.ids.rank(); ++axis) {
        pools_bag &= std::ranges::count(*pooled, axis) == 1;
      }
      if (!pools_bag) return {};
      lookup.pooling =
          reduction.kind == Reduction::kMean ? LookupPooling::kMean : LookupPooling::kSum;
    }
    const int64_t bag = NumElements(DimSpan(lookup.ids.shape().dims()).subspan(row_axes));
    const int64_t width = MultiplyDims(pooled ? 1 : bag, lookup.table.shape().dim(1));
    if (width != NumElements(dims.subspan(row_axes))) return {};
    if (const int64_t rows = lookup.table.shape().dim(0); IsKnown(rows)) {
      lookup.unwrapped = BeforeWrapping(lookup.ids, rows);
    }
    return lookup;
  }

  Term table;
  Term ids;
  Term unwrapped;  // Null unless negative ids wrap around.
  LookupPooling pooling = LookupPooling::kNone;
};

Value AddJoinedLookups(Patch& patch, const std::vector<Lookup>& lookups, int row_axes) {
  std::vector<Value> inputs;
  std::vector<int64_t> poolings, wraps;
  inputs.reserve(2 * lookups.size());
  for (const Lookup& lookup : lookups) inputs.push_back(lookup.table);
  for (const Lookup& lookup : lookups) {
    inputs.push_back(lookup.unwrapped ? lookup.unwrapped : lookup.ids);
    poolings.push_back(static_cast<int64_t>(lookup.pooling));
    wraps.push_back(lookup.unwrapped ? 1 : 0);
  }
  return patch.Add("_JoinedLookups"_op, inputs,
                   {{"N", static_cast<int>(lookups.size())},
                    {"Tids", lookups[0].ids.dtype()},
                    {"poolings", poolings},
                    {"wraps", wraps},
                    {"row_axes", row_axes}});
}

Outcome JoinLookups(Term root, Patch& patch) {
  GN_MATCH(root.target().has_fused_cpu_ops(), "not native on a CPU");
  const std::optional<Join> join = JoinOf(root);
  GN_MATCH(join && join->axis > 0, "it does not join along a known axis after the first");
  const int axis = join->axis;
  std::vector<Value> inputs;
  for (size_t begin = 0, end = 0; begin < join->parts.size(); begin = end) {
    std::vector<Lookup> run;
    Dims joined = root.shape().dims();
    joined[axis] = 0;
    for (; end < join->parts.size(); ++end) {
      const std::optional<Lookup> next = Lookup::Of(join->parts[end], axis);
      if (!next || (!run.empty() && next->ids.dtype() != run[0].ids.dtype())) break;
      run.push_back(*next);
      joined[axis] =
          AddDims(joined[axis], join->adds_axis ? 1 : join->parts[end].shape().dim(axis));
    }
    const bool is_flat = axis + 1 == root.rank(), is_all = run.size() == join->parts.size();
    const std::optional<Dims> target = ReshapeTarget(joined);
    if (run.size() < 2 || (!is_flat && !target) || (join->adds_axis && !is_all)) {
      end = std::max(end, begin + 1);
      for (size_t i = begin; i < end; ++i) inputs.push_back(join->parts[i]);
      continue;
    }
    const Value flat = AddJoinedLookups(patch, run, axis);
    inputs.push_back(is_flat ? flat : patch.Add("Reshape"_op, {flat, patch.Ints(*target)}));
    if (is_all) return patch.Replace(root, inputs[0]);
  }
  GN_MATCH(inputs.size() < join->parts.size(), "it does not join neighbouring lookups");
  inputs.push_back(root.inputs().back());
  return patch.Replace(root, patch.Copy(root, inputs));
}

}  // namespace

void AddJoinedLookupRules(Rules& rules) {
  // Before a lookup's pooling or the arithmetic on its ids fuses with anything else.
  rules.push_back(
      {"join_lookups", {"ConcatV2"_op, "Pack"_op}, JoinLookups, Numerics::kRounding, /*stage=*/-1});
}

}  // namespace grapnel
