// Datasets that make, choose or reorder elements, and change none.
#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>

#include "base/convert.h"
#include "kernels/cpu/io/dataset.h"
#include "kernels/cpu/random/philox.h"

namespace grapnel {
namespace {

constexpr int64_t kInfinite = Dataset::kInfinite, kUnknown = Dataset::kUnknown;

// Element i is `make(i)`.
template <typename Make>
Status SetIndexedOutput(KernelContext& context, uint64_t count, Make make) {
  const auto cardinality = static_cast<int64_t>(std::min<uint64_t>(count, INT64_MAX));
  return SetDatasetOutput(context, cardinality, [count, make]() -> Cursor {
    return [count, make, at = uint64_t{0}](KernelContext&) mutable -> NextElement {
      if (at == count) return std::nullopt;
      return make(at++);
    };
  });
}

Status FromTensors(KernelContext& context) {
  return SetIndexedOutput(
      context, 1, [element = NamedInputs(context, "components")](uint64_t) { return element; });
}

Status FromSlices(KernelContext& context) {
  const Element whole = NamedInputs(context, "components");
  GN_REQUIRE(!whole.empty(), "needs a tensor to slice");
  for (const Tensor& tensor : whole) {
    GN_REQUIRE(tensor.rank() > 0 && tensor.dim(0) == whole[0].dim(0), "cannot slice ",
               tensor.ToString(), " beside ", whole[0].ToString());
  }
  return SetIndexedOutput(context, whole[0].dim(0), [whole](uint64_t row) {
    return RowOf(whole, static_cast<int64_t>(row));
  });
}

Status Range(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const int64_t start, NamedInteger(context, "start"));
  GN_ASSIGN_OR_RETURN(const int64_t stop, NamedInteger(context, "stop"));
  GN_ASSIGN_OR_RETURN(const int64_t step, NamedInteger(context, "step"));
  GN_REQUIRE(step != 0, "the step must not be zero");
  const std::vector<DType>& types = context.attr("output_types").types();
  GN_REQUIRE(types.size() == 1, "gives one number at a time, not ", types.size());
  const __int128 span = (__int128{stop} - start) * (step > 0 ? 1 : -1);
  const __int128 stride = step > 0 ? __int128{step} : -__int128{step};
  const auto count = static_cast<uint64_t>(span > 0 ? (span - 1) / stride + 1 : 0);
  GN_RETURN_IF_ERROR(
      SetIndexedOutput(context, count, [start, step, dtype = types[0]](uint64_t i) -> NextElement {
        const auto number = static_cast<int64_t>(start + __int128{step} * i);
        GN_ASSIGN_OR_RETURN(Tensor value, Convert(Tensor::Scalar(number), dtype));
        return Element{std::move(value)};
      }));
  // `enumerate` counts up to the largest integer, which stands for no end.
  if (stop == (step > 0 ? INT64_MAX : INT64_MIN)) {
    static_cast<Dataset&>(*context.output(0).object()).cardinality = kInfinite;
  }
  return OkStatus();
}

// Prefetching and options change when elements are made, and not what they are.
Status PassOn(KernelContext& context) {
  GN_RETURN_IF_ERROR(DatasetOf(context.input(0)).status());
  context.output(0) = context.input(0);
  return OkStatus();
}

Status Repeat(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const DatasetPtr input, DatasetOf(context.input(0)));
  GN_ASSIGN_OR_RETURN(const int64_t count, NamedInteger(context, "count"));
  const int64_t size = input->cardinality;
  const int64_t cardinality = count == 0 || size == 0 ? 0
                              : count < 0             ? kInfinite
                              : size < 0              ? size
                                                      : MultiplyDims(count, size);
  return SetDatasetOutput(context, cardinality, [input, count]() -> Cursor {
    return [input, left = count, next = Cursor()](KernelContext& reader) mutable -> NextElement {
      while (next || left != 0) {
        const bool is_fresh = !next;
        if (is_fresh) next = input->start();
        if (is_fresh && left > 0) --left;
        GN_ASSIGN_OR_RETURN(std::optional<Element> element, next(reader));
        // An empty dataset is not repeated for ever.
        if (element || (is_fresh && left < 0)) return element;
        next = nullptr;
      }
      return std::nullopt;
    };
  });
}

// Keeps the elements `first`, `first + stride` and so on, `most` of them unless that is negative.
Status SetStridedOutput(KernelContext& context, int64_t first, int64_t stride, int64_t most) {
  GN_ASSIGN_OR_RETURN(const DatasetPtr input, DatasetOf(context.input(0)));
  int64_t size = input->cardinality;
  if (size >= 0) size = size > first ? (size - first - 1) / stride + 1 : 0;
  if (most >= 0 && size != kUnknown) size = size == kInfinite ? most : std::min(size, most);
  return SetDatasetOutput(context, size, [=]() -> Cursor {
    return [next = input->start(), skipped = first, stride,
            left = most](KernelContext& reader) mutable -> NextElement {
      if (left == 0) return std::nullopt;
      if (left > 0) --left;
      for (int64_t i = std::exchange(skipped, stride - 1); i > 0; --i) {
        GN_ASSIGN_OR_RETURN(const std::optional<Element> element, next(reader));
        if (!element) return std::nullopt;
      }
      return next(reader);
    };
  });
}

Status Take(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const int64_t count, NamedInteger(context, "count"));
  return SetStridedOutput(context, 0, 1, count);
}

Status Skip(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const int64_t count, NamedInteger(context, "count"));
  return count < 0 ? SetStridedOutput(context, 0, 1, 0) : SetStridedOutput(context, count, 1, -1);
}

Status Shard(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const int64_t shards, NamedInteger(context, "num_shards"));
  GN_ASSIGN_OR_RETURN(const int64_t index, NamedInteger(context, "index"));
  GN_REQUIRE(index >= 0 && index < shards, "there is no shard ", index, " among ", shards);
  return SetStridedOutput(context, index, shards, -1);
}

Status Concatenate(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const DatasetPtr first, DatasetOf(context.input(0)));
  GN_ASSIGN_OR_RETURN(const DatasetPtr second, DatasetOf(context.input(1)));
  const int64_t a = first->cardinality, b = second->cardinality;
  const int64_t cardinality = a == kInfinite || b == kInfinite ? kInfinite
                              : a < 0 || b < 0                 ? kUnknown
                                                               : AddDims(a, b);
  return SetDatasetOutput(context, cardinality, [first, second]() -> Cursor {
    return [next = first->start(), rest = second](KernelContext& reader) mutable -> NextElement {
      GN_ASSIGN_OR_RETURN(std::optional<Element> element, next(reader));
      if (element || !rest) return element;
      next = std::exchange(rest, nullptr)->start();
      return next(reader);
    };
  });
}

Status Zip(KernelContext& context) {
  std::vector<DatasetPtr> inputs;
  int64_t cardinality = kInfinite;
  for (int i = 0; i < context.num_inputs(); ++i) {
    GN_ASSIGN_OR_RETURN(inputs.emplace_back(), DatasetOf(context.input(i)));
    const int64_t size = inputs.back()->cardinality;
    if (size != kInfinite)
      cardinality = cardinality == kInfinite ? size : std::min(cardinality, size);
  }
  return SetDatasetOutput(context, cardinality, [inputs]() -> Cursor {
    // Started when they are first read, since one dataset may be zipped with itself many times
    // over.
    return [inputs, all = std::vector<Cursor>(inputs.size())](
               KernelContext& reader) mutable -> NextElement {
      Element joined;
      for (size_t i = 0; i < all.size(); ++i) {
        if (!all[i]) all[i] = inputs[i]->start();
        GN_ASSIGN_OR_RETURN(const std::optional<Element> element, all[i](reader));
        if (!element) return std::nullopt;
        joined.insert(joined.end(), element->begin(), element->end());
      }
      return joined;
    };
  });
}

Status AssertCardinality(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const DatasetPtr input, DatasetOf(context.input(0)));
  GN_ASSIGN_OR_RETURN(const int64_t expected, NamedInteger(context, "cardinality"));
  return SetDatasetOutput(context, expected, [input, expected]() -> Cursor {
    return [next = input->start(), expected,
            seen = int64_t{0}](KernelContext& reader) mutable -> NextElement {
      GN_ASSIGN_OR_RETURN(std::optional<Element> element, next(reader));
      if (element ? seen++ == expected : seen != expected) {
        return FailedPrecondition("the dataset has ", element ? "at least " : "", seen,
                                  " elements, but is asserted to have ", expected);
      }
      return element;
    };
  });
}

// The first pass that reaches the end fills it.
Status Cache(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const DatasetPtr input, DatasetOf(context.input(0)));
  if (context.input(1).size() != 1 || !context.input(1).data<std::string>()->empty()) {
    return Unimplemented("no kernel caches a dataset in a file");
  }
  struct Store {
    std::mutex mutex;
    DatasetPtr whole;
  };
  const auto store = std::make_shared<Store>();
  return SetDatasetOutput(context, input->cardinality, [input, store]() -> Cursor {
    if (const std::lock_guard lock(store->mutex); store->whole) return store->whole->start();
    return [next = input->start(), store,
            seen = std::vector<Element>()](KernelContext& reader) mutable -> NextElement {
      GN_ASSIGN_OR_RETURN(std::optional<Element> element, next(reader));
      if (element) return seen.emplace_back(*std::move(element));
      GN_ASSIGN_OR_RETURN(const Tensor whole, DatasetOfElements(std::move(seen)));
      const std::lock_guard lock(store->mutex);
      GN_ASSIGN_OR_RETURN(store->whole, DatasetOf(whole));
      return std::nullopt;
    };
  });
}

// With a seed, the order is TensorFlow's. Without one it differs from step to step, but is the same
// in every session, so that two sides of a comparison agree.
class ShuffleKernel final : public Kernel {
 public:
  static KernelOr Make(const KernelSetup&) { return std::make_unique<ShuffleKernel>(); }

  Status Compute(KernelContext& context) const override {
    GN_ASSIGN_OR_RETURN(const DatasetPtr input, DatasetOf(context.input(0)));
    GN_ASSIGN_OR_RETURN(int64_t size, NamedInteger(context, "buffer_size"));
    GN_ASSIGN_OR_RETURN(const int64_t seed, NamedInteger(context, "seed"));
    GN_ASSIGN_OR_RETURN(int64_t seed2, NamedInteger(context, "seed2"));
    if (size == kUnknown) size = INT64_MAX;  // All of it.
    GN_REQUIRE(size > 0, "the buffer size must be positive, not ", size);
    if (seed == 0 && seed2 == 0) seed2 = ++unseeded_runs_;
    const bool reshuffles = context.attr("reshuffle_each_iteration").boolean();
    const auto passes = std::make_shared<std::atomic<int64_t>>(0);
    return SetDatasetOutput(context, input->cardinality, [=]() -> Cursor {
      const Philox first = Philox(seed, 0, seed2);
      return Shuffled(input->start(), size, reshuffles ? StreamOfPass(first, (*passes)++) : first);
    });
  }

 private:
  // Each pass is seeded by the next two numbers of the dataset's own stream.
  static Philox StreamOfPass(const Philox& first, int64_t pass) {
    Philox seeds = first.After(pass / 2);
    if (pass % 2 == 1) seeds.DoubleWord();
    const uint32_t seed = seeds.Word();
    return Philox(seed, 0, seeds.Word());
  }

  static Cursor Shuffled(Cursor input, int64_t size, Philox stream) {
    return [next = std::move(input), size, stream,
            buffer = std::deque<Element>()](KernelContext& reader) mutable -> NextElement {
      GN_ASSIGN_OR_RETURN(std::vector<Element> more,
                          TakeElements(next, size - std::ssize(buffer), reader));
      std::ranges::move(more, std::back_inserter(buffer));
      if (buffer.empty()) return std::nullopt;
      std::swap(buffer.front(), buffer[stream.Word() % buffer.size()]);
      Element chosen = std::move(buffer.front());
      buffer.pop_front();
      return chosen;
    };
  }

  mutable std::atomic<int64_t> unseeded_runs_ = 0;
};

// A dataset keeps its own cache and seeds, so nothing reads this handle.
Status DummyResource(KernelContext& context) {
  struct Dummy final : Object {
    absl::string_view kind() const override { return "a dataset's placeholder resource"; }
  };
  context.output(0) = Tensor::OfObject(DType::kResource, std::make_shared<Dummy>());
  return OkStatus();
}

}  // namespace

void RegisterDatasetStageKernels(KernelRegistry& kernels) {
  kernels.Add("TensorDataset", FromTensors);
  kernels.Add("TensorSliceDataset", FromSlices);
  kernels.Add("RangeDataset", Range);
  for (const char* op : {"PrefetchDataset", "OptionsDataset", "RewriteDataset"})
    kernels.Add(op, PassOn);
  kernels.Add("RepeatDataset", Repeat);
  kernels.Add("TakeDataset", Take);
  kernels.Add("SkipDataset", Skip);
  kernels.Add("ShardDataset", Shard);
  kernels.Add("ConcatenateDataset", Concatenate);
  kernels.Add("ZipDataset", Zip);
  kernels.Add("AssertCardinalityDataset", AssertCardinality);
  kernels.Add("CacheDatasetV2", Cache);
  for (const char* op : {"ShuffleDataset", "ShuffleDatasetV3"})
    kernels.Add(op, ShuffleKernel::Make);
  for (const char* op : {"DummyMemoryCache", "DummySeedGenerator"}) kernels.Add(op, DummyResource);
}

}  // namespace grapnel
