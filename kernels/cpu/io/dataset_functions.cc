// Datasets that call a function on each element. The parallel ones run in order too.
#include <thread>

#include "kernels/cpu/io/dataset.h"

namespace grapnel {
namespace {

int64_t MappedCardinality(const KernelContext& context, const Dataset& input) {
  return context.attr("preserve_cardinality").boolean() ? input.cardinality : Dataset::kUnknown;
}

// A map is a scan without state.
Status Scan(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const DatasetPtr input, DatasetOf(context.input(0)));
  GN_ASSIGN_OR_RETURN(const BoundFunction function, BoundFunction::Of(context));
  const Element initial = NamedInputs(context, "initial_state");
  return SetDatasetOutput(context, MappedCardinality(context, *input), [=]() -> Cursor {
    return [function, next = input->start(),
            state = initial](KernelContext& reader) mutable -> NextElement {
      GN_ASSIGN_OR_RETURN(std::optional<Element> element, next(reader));
      if (!element) return std::nullopt;
      element->insert(element->begin(), state.begin(), state.end());
      GN_ASSIGN_OR_RETURN(Element results, function(reader, *std::move(element)));
      GN_REQUIRE(results.size() >= state.size(), "a scan's function must return its state");
      std::move(results.begin(), results.begin() + std::ssize(state), state.begin());
      results.erase(results.begin(), results.begin() + std::ssize(state));
      return results;
    };
  });
}

template <bool kEndsAtFirstMiss>
Status Filter(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const DatasetPtr input, DatasetOf(context.input(0)));
  GN_ASSIGN_OR_RETURN(const BoundFunction predicate, BoundFunction::Of(context));
  return SetDatasetOutput(context, Dataset::kUnknown, [=]() -> Cursor {
    return [predicate, next = input->start()](KernelContext& reader) mutable -> NextElement {
      do {
        GN_ASSIGN_OR_RETURN(std::optional<Element> element, next(reader));
        if (!element) break;
        GN_ASSIGN_OR_RETURN(const Element verdict, predicate(reader, *element));
        GN_REQUIRE(
            verdict.size() == 1 && verdict[0].dtype() == DType::kBool && verdict[0].size() == 1,
            "a dataset's predicate must return one bool");
        if (*verdict[0].data<bool>()) return element;
      } while (!kEndsAtFirstMiss);
      return std::nullopt;
    };
  });
}

// Takes `block` elements in turn from each of `cycle` datasets, which the function makes.
class Interleaving {
 public:
  Interleaving(Cursor input, BoundFunction function, int64_t cycle, int64_t block)
      : input_(std::move(input)), function_(std::move(function)), cycle_(cycle), block_(block) {}

  NextElement operator()(KernelContext& reader) {
    while (has_input_ || open_count_ > 0) {
      if (at_ == std::ssize(open_)) open_.emplace_back();
      Cursor& cursor = open_[at_];
      if (!cursor && has_input_) GN_RETURN_IF_ERROR(Open(reader, cursor));
      std::optional<Element> element;
      if (cursor) {
        GN_ASSIGN_OR_RETURN(element, cursor(reader));
        if (!element) Close(cursor);
      }
      if (!element || ++taken_ == block_) {
        taken_ = 0;
        at_ = (at_ + 1) % (has_input_ ? cycle_ : std::ssize(open_));
      }
      if (element) return element;
    }
    return std::nullopt;
  }

 private:
  Status Open(KernelContext& reader, Cursor& cursor) {
    GN_ASSIGN_OR_RETURN(std::optional<Element> element, input_(reader));
    has_input_ = element.has_value();
    if (!element) return OkStatus();
    GN_ASSIGN_OR_RETURN(const Element made, function_(reader, *std::move(element)));
    GN_REQUIRE(made.size() == 1, "the function must return one dataset, not ", made.size(),
               " values");
    GN_ASSIGN_OR_RETURN(const DatasetPtr dataset, DatasetOf(made[0]));
    cursor = dataset->start();
    ++open_count_;
    return OkStatus();
  }

  void Close(Cursor& cursor) {
    cursor = nullptr;
    --open_count_;
  }

  Cursor input_;
  BoundFunction function_;
  int64_t cycle_;
  int64_t block_;
  std::vector<Cursor> open_;  // It grows to `cycle_`.
  int64_t open_count_ = 0;
  int64_t at_ = 0;
  int64_t taken_ = 0;
  bool has_input_ = true;
};

// A flat map is a cycle of one.
Status Interleave(KernelContext& context) {
  constexpr int64_t kAutotune = -1;
  GN_ASSIGN_OR_RETURN(const DatasetPtr input, DatasetOf(context.input(0)));
  GN_ASSIGN_OR_RETURN(const BoundFunction function, BoundFunction::Of(context));
  GN_ASSIGN_OR_RETURN(int64_t cycle, NamedInteger(context, "cycle_length", 1));
  GN_ASSIGN_OR_RETURN(const int64_t block, NamedInteger(context, "block_length", 1));
  if (cycle == kAutotune) cycle = std::thread::hardware_concurrency();
  GN_REQUIRE(cycle > 0 && block > 0, "the cycle's and the block's length must be positive");
  return SetDatasetOutput(context, Dataset::kUnknown, [=]() -> Cursor {
    return Interleaving(input->start(), function, cycle, block);
  });
}

}  // namespace

void RegisterDatasetFunctionKernels(KernelRegistry& kernels) {
  for (const char* op :
       {"MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2", "ScanDataset"}) {
    kernels.Add(op, Scan);
  }
  kernels.Add("FilterDataset", Filter<false>);
  kernels.Add("TakeWhileDataset", Filter<true>);
  for (const char* op : {"FlatMapDataset", "InterleaveDataset", "ParallelInterleaveDatasetV4"}) {
    kernels.Add(op, Interleave);
  }
}

}  // namespace grapnel
