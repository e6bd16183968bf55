#include "kernels/cpu/io/dataset.h"

#include "ops/text/parsing.h"

namespace grapnel {
namespace {

// Every pass polls for cancellation, and stays at its end, whatever its stage does.
std::function<Cursor()> Guarded(std::function<Cursor()> start) {
  return [start = std::move(start)]() -> Cursor {
    return [next = start()](KernelContext& context) mutable -> NextElement {
      GN_RETURN_IF_ERROR(context.CheckCancelled());
      if (!next) return std::nullopt;
      NextElement element = next(context);
      if (element.ok() && !*element) next = nullptr;
      return element;
    };
  };
}

}  // namespace

StatusOr<DatasetPtr> DatasetOf(const Tensor& tensor) {
  DatasetPtr dataset = std::dynamic_pointer_cast<const Dataset>(tensor.object());
  GN_REQUIRE(dataset, "needs a dataset, not ",
             tensor.object() ? Str(tensor.object()->kind()) : tensor.ToString());
  return dataset;
}

Status SetDatasetOutput(KernelContext& context, int64_t cardinality,
                        std::function<Cursor()> start) {
  const auto dataset = std::make_shared<Dataset>();
  for (int i = 0; i < context.num_inputs(); ++i) {
    GN_RETURN_IF_ERROR(dataset->Admit(dataset->elements.emplace_back(context.input(i))));
  }
  dataset->start = Guarded(std::move(start));
  dataset->cardinality = cardinality;
  dataset->shapes = context.attr("output_shapes").shapes();
  context.output(0) = Tensor::OfObject(DType::kVariant, dataset);
  return OkStatus();
}

StatusOr<Tensor> DatasetOfElements(std::vector<Element> elements) {
  const auto dataset = std::make_shared<Dataset>();
  for (const Element& element : elements) {
    for (const Tensor& component : element) GN_RETURN_IF_ERROR(dataset->Admit(component));
  }
  dataset->cardinality = std::ssize(elements);
  const auto all = std::make_shared<const std::vector<Element>>(std::move(elements));
  dataset->start = Guarded([all]() -> Cursor {
    return [all, at = size_t{0}](KernelContext&) mutable -> NextElement {
      if (at == all->size()) return std::nullopt;
      return (*all)[at++];
    };
  });
  return Tensor::OfObject(DType::kVariant, dataset);
}

Element NamedInputs(const KernelContext& context, absl::string_view name) {
  const PortRange ports = InputPorts(context.node(), name);
  Element inputs;
  for (int i = 0; i < ports.count; ++i) inputs.push_back(context.input(ports.first + i));
  return inputs;
}

StatusOr<int64_t> NamedInteger(const KernelContext& context, absl::string_view name,
                               int64_t otherwise) {
  const Element inputs = NamedInputs(context, name);
  if (inputs.empty()) return otherwise;
  GN_REQUIRE(inputs[0].rank() == 0, name, " must be a scalar, not ", inputs[0].ToString());
  return inputs[0].IntAt(0);
}

Element RowOf(const Element& batch, int64_t row) {
  Element element;
  for (const Tensor& tensor : batch) {
    element.push_back(tensor.Rows(row, row + 1).Reshaped(DimSpan(tensor.shape()).subspan(1)));
  }
  return element;
}

StatusOr<std::vector<Element>> TakeElements(Cursor& cursor, int64_t count, KernelContext& context) {
  std::vector<Element> elements;
  while (std::ssize(elements) < count) {
    GN_ASSIGN_OR_RETURN(std::optional<Element> element, cursor(context));
    if (!element) break;
    elements.push_back(*std::move(element));
  }
  return elements;
}

StatusOr<BoundFunction> BoundFunction::Of(const KernelContext& context) {
  BoundFunction bound;
  bound.function_ = std::dynamic_pointer_cast<const FunctionValue>(
      context.input(context.num_inputs() - 1).object());
  if (!bound.function_) return Unimplemented("no kernel can call its function here");
  bound.captured_ = NamedInputs(context, "other_arguments");
  return bound;
}

StatusOr<Element> BoundFunction::operator()(const KernelContext& caller, Element arguments) const {
  arguments.insert(arguments.end(), captured_.begin(), captured_.end());
  return function_->Call(caller, std::move(arguments));
}

}  // namespace grapnel
