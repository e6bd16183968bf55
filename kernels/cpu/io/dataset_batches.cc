// Datasets that join elements into batches or windows, or part them again.
#include <algorithm>

#include "base/kernel_scope.h"
#include "kernels/cpu/io/dataset.h"

namespace grapnel {
namespace {

// How one component is padded. Without a `value` it is not, and all elements have one shape.
struct Padding {
  Dims shape;  // A negative size stands for the batch's largest.
  Tensor value;
};

// Copies `from` into the corner of a block of shape `block` that starts at element `start` of `to`.
void CopyIntoCorner(const Tensor& from, DimSpan block, int64_t start, Tensor& to) {
  const int64_t bytes = SizeOf(from.dtype());
  const int64_t run = DimSpan(from.shape()) == block ? from.size() : from.dim(-1);
  for (int64_t done = 0; done < from.size(); done += run) {
    int64_t offset = 0, stride = 1;
    int64_t rest = done;
    for (int axis = from.rank() - 1; axis >= 0; --axis) {
      offset += rest % from.dim(axis) * stride;
      rest /= from.dim(axis);
      stride *= block[axis];
    }
    CopyElements(from.dtype(), from.data() + done * bytes,
                 to.mutable_data() + (start + offset) * bytes, run);
  }
}

StatusOr<Shape> PaddedShape(absl::Span<const Element> elements, size_t component,
                            const Padding& padding) {
  const Tensor& first = elements[0][component];
  const Dims& limits = padding.value.valid() ? padding.shape : first.shape();
  const DType dtype = padding.value.valid() ? padding.value.dtype() : first.dtype();
  Shape shape = limits;
  for (const Element& element : elements) {
    const Tensor& tensor = element[component];
    bool fits = tensor.dtype() == dtype && tensor.shape().size() == limits.size() &&
                (padding.value.valid() || tensor.shape() == limits);
    for (int axis = 0; fits && axis < tensor.rank(); ++axis) {
      shape[axis] = std::max(shape[axis], tensor.dim(axis));
      fits = limits[axis] < 0 || shape[axis] == limits[axis];
    }
    GN_REQUIRE(fits, "cannot put ", tensor.ToString(), " into a batch of ", dtype, DimSpan(limits));
  }
  return shape;
}

StatusOr<Tensor> Join(absl::Span<const Element> elements, size_t component,
                      const Padding& padding) {
  GN_ASSIGN_OR_RETURN(const Shape block, PaddedShape(elements, component, padding));
  Shape shape = block;
  shape.insert(shape.begin(), std::ssize(elements));
  const DType dtype = elements[0][component].dtype();
  GN_ASSIGN_OR_RETURN(Tensor batch, Tensor::Allocate(dtype, shape));
  CancellationPoller poller;
  for (int64_t i = 0; padding.value.valid() && i < batch.size(); ++i) {
    poller.Count(1);
    CopyElements(dtype, padding.value.data(), batch.mutable_data() + i * SizeOf(dtype), 1);
  }
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    CopyIntoCorner(elements[i][component], block, i * NumElements(block), batch);
  }
  return batch;
}

Status CheckSameComponents(absl::Span<const Element> elements, size_t count) {
  for (const Element& element : elements) {
    GN_REQUIRE(element.size() == count, "an element has ", element.size(), " components, not ",
               count);
  }
  return OkStatus();
}

StatusOr<std::vector<Padding>> PaddingsOf(const KernelContext& context) {
  const Element shapes = NamedInputs(context, "padded_shapes");
  const Element values = NamedInputs(context, "padding_values");
  GN_REQUIRE(shapes.size() == values.size(), "has ", shapes.size(), " padded shapes for ",
             values.size(), " padding values");
  std::vector<Padding> paddings;
  for (size_t i = 0; i < shapes.size(); ++i) {
    GN_REQUIRE(shapes[i].rank() == 1 && values[i].rank() == 0, "cannot pad to the shape in ",
               shapes[i].ToString(), " with ", values[i].ToString());
    paddings.push_back({shapes[i].ToInts(), values[i]});
  }
  return paddings;
}

// How many groups of `span` elements there are, which start `shift` apart.
int64_t CountGroups(int64_t elements, int64_t span, int64_t shift, bool only_whole) {
  if (elements < 0) return elements;
  const int64_t least = only_whole ? span : 1;
  return elements < least ? 0 : (elements - least) / shift + 1;
}

Status Batch(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const DatasetPtr input, DatasetOf(context.input(0)));
  GN_ASSIGN_OR_RETURN(const int64_t size, NamedInteger(context, "batch_size"));
  GN_ASSIGN_OR_RETURN(const bool only_whole, NamedInteger(context, "drop_remainder"));
  GN_ASSIGN_OR_RETURN(const std::vector<Padding> paddings, PaddingsOf(context));
  GN_REQUIRE(size > 0, "the batch size must be positive, not ", size);
  const int64_t cardinality = CountGroups(input->cardinality, size, size, only_whole);
  return SetDatasetOutput(context, cardinality, [=]() -> Cursor {
    return [=, next = input->start()](KernelContext& reader) mutable -> NextElement {
      GN_ASSIGN_OR_RETURN(const std::vector<Element> elements, TakeElements(next, size, reader));
      if (std::ssize(elements) < (only_whole ? size : 1)) return std::nullopt;
      Element batch(paddings.empty() ? elements[0].size() : paddings.size());
      GN_RETURN_IF_ERROR(CheckSameComponents(elements, batch.size()));
      for (size_t i = 0; i < batch.size(); ++i) {
        GN_ASSIGN_OR_RETURN(batch[i],
                            Join(elements, i, paddings.empty() ? Padding() : paddings[i]));
      }
      return batch;
    };
  });
}

Status Unbatch(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const DatasetPtr input, DatasetOf(context.input(0)));
  int64_t cardinality = input->cardinality;
  int64_t size = kUnknownDim;
  for (const PartialShape& shape : input->shapes) size = std::max(size, shape.dim(0));
  if (cardinality >= 0)
    cardinality = size > 0 ? MultiplyDims(cardinality, size) : Dataset::kUnknown;
  return SetDatasetOutput(context, cardinality, [input]() -> Cursor {
    return [next = input->start(), batch = Element(),
            row = int64_t{0}](KernelContext& reader) mutable -> NextElement {
      while (batch.empty() || row == batch[0].dim(0)) {
        GN_ASSIGN_OR_RETURN(std::optional<Element> element, next(reader));
        if (!element) return std::nullopt;
        for (const Tensor& tensor : *element) {
          GN_REQUIRE(tensor.rank() > 0 && tensor.dim(0) == element->front().dim(0),
                     "cannot unbatch ", tensor.ToString(), " beside ", element->front().ToString());
        }
        batch = *std::move(element);
        row = 0;
      }
      return RowOf(batch, row++);
    };
  });
}

// Each component of a window is a dataset of that component's values.
NextElement WindowOf(absl::Span<const Element> elements, int64_t stride) {
  Element window(elements[0].size());
  GN_RETURN_IF_ERROR(CheckSameComponents(elements, window.size()));
  for (size_t component = 0; component < window.size(); ++component) {
    std::vector<Element> values;
    for (size_t i = 0; i < elements.size(); i += stride) values.push_back({elements[i][component]});
    GN_ASSIGN_OR_RETURN(window[component], DatasetOfElements(std::move(values)));
  }
  return window;
}

Status Window(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const DatasetPtr input, DatasetOf(context.input(0)));
  GN_ASSIGN_OR_RETURN(const int64_t size, NamedInteger(context, "size"));
  GN_ASSIGN_OR_RETURN(const int64_t shift, NamedInteger(context, "shift"));
  GN_ASSIGN_OR_RETURN(const int64_t stride, NamedInteger(context, "stride"));
  GN_ASSIGN_OR_RETURN(const bool only_whole, NamedInteger(context, "drop_remainder"));
  GN_REQUIRE(size > 0 && shift > 0 && stride > 0, "the size, shift and stride must be positive");
  const int64_t span = AddDims(MultiplyDims(size - 1, stride), 1);
  const int64_t cardinality = CountGroups(input->cardinality, span, shift, only_whole);
  return SetDatasetOutput(context, cardinality, [=]() -> Cursor {
    return [=, next = input->start(), held = std::vector<Element>(),
            passed = int64_t{0}](KernelContext& reader) mutable -> NextElement {
      const int64_t dropped = std::min<int64_t>(passed, std::ssize(held));
      held.erase(held.begin(), held.begin() + dropped);
      GN_RETURN_IF_ERROR(
          TakeElements(next, std::exchange(passed, shift) - dropped, reader).status());
      GN_ASSIGN_OR_RETURN(std::vector<Element> more,
                          TakeElements(next, span - std::ssize(held), reader));
      std::ranges::move(more, std::back_inserter(held));
      if (std::ssize(held) < (only_whole ? span : 1)) return std::nullopt;
      return WindowOf(held, stride);
    };
  });
}

}  // namespace

void RegisterDatasetBatchKernels(KernelRegistry& kernels) {
  for (const char* op :
       {"BatchDataset", "BatchDatasetV2", "ParallelBatchDataset", "PaddedBatchDatasetV2"}) {
    kernels.Add(op, Batch);
  }
  kernels.Add("UnbatchDataset", Unbatch);
  kernels.Add("WindowDataset", Window);
}

}  // namespace grapnel
