// Datasets, which give their elements one at a time, on the thread that asks for them.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/function_value.h"
#include "runtime/variant_object.h"

namespace grapnel {

using Element = std::vector<Tensor>;
using NextElement = StatusOr<std::optional<Element>>;  // Nothing at the end, and ever after.
// One pass over a dataset. The context is that of the kernel which reads it.
using Cursor = std::function<NextElement(KernelContext&)>;

// Its `elements` are its op's inputs, so that a pipeline's depth is bounded as a variant's is.
struct Dataset final : VariantObject {
  static constexpr int64_t kInfinite = -1, kUnknown = -2;  // TensorFlow's cardinalities.

  absl::string_view kind() const override { return "a dataset"; }
  std::shared_ptr<VariantObject> Copy() const override { return std::make_shared<Dataset>(*this); }

  std::function<Cursor()> start;
  int64_t cardinality = kUnknown;
  std::vector<PartialShape> shapes;  // Of the components, as declared.
};
using DatasetPtr = std::shared_ptr<const Dataset>;

StatusOr<DatasetPtr> DatasetOf(const Tensor& tensor);
Status SetDatasetOutput(KernelContext& context, int64_t cardinality, std::function<Cursor()> start);
// A scalar variant: a dataset of just these elements.
StatusOr<Tensor> DatasetOfElements(std::vector<Element> elements);

// The inputs of one argument of the op's signature; none where it has no such argument.
Element NamedInputs(const KernelContext& context, absl::string_view name);
// One scalar, or `otherwise` where the op has no such argument.
StatusOr<int64_t> NamedInteger(const KernelContext& context, absl::string_view name,
                               int64_t otherwise = 0);

// Views of one row of each component, which the caller has checked to be there.
Element RowOf(const Element& batch, int64_t row);
// Up to `count` more elements.
StatusOr<std::vector<Element>> TakeElements(Cursor& cursor, int64_t count, KernelContext& context);

// An op's function, with the values that it has captured.
class BoundFunction {
 public:
  static StatusOr<BoundFunction> Of(const KernelContext& context);
  StatusOr<Element> operator()(const KernelContext& caller, Element arguments) const;

 private:
  std::shared_ptr<const FunctionValue> function_;
  Element captured_;
};

}  // namespace grapnel
