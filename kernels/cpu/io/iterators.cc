// The kernels that read a dataset: iterators that a step makes for itself, and reductions.
#include <algorithm>
#include <atomic>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "kernels/cpu/io/dataset.h"
#include "kernels/cpu/state/variant.h"

namespace grapnel {
namespace {

class Iterator final : public Object {
 public:
  absl::string_view kind() const override { return "an iterator"; }

  void Start(const Dataset& dataset) {
    auto pass = std::make_shared<Pass>(dataset.start());
    const std::lock_guard lock(mutex_);
    pass_.swap(pass);
  }

  NextElement Next(KernelContext& context) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Pass> pass = pass_;
    lock.unlock();
    if (!pass) return FailedPrecondition("the iterator has not been given a dataset");
    // Waiting would never end where the dataset's own function reads the iterator.
    if (pass->is_busy.exchange(true))
      return FailedPrecondition("the iterator is being read already");
    const absl::Cleanup release = [&pass] { pass->is_busy = false; };
    return pass->next(context);
  }

 private:
  struct Pass {
    explicit Pass(Cursor cursor) : next(std::move(cursor)) {}

    Cursor next;
    std::atomic<bool> is_busy = false;
  };

  std::mutex mutex_;
  std::shared_ptr<Pass> pass_;
};

Status CheckElement(const KernelContext& context, const Element& element) {
  const std::vector<DType>& types = context.attr("output_types").types();
  const std::vector<PartialShape>& shapes = context.attr("output_shapes").shapes();
  GN_REQUIRE(element.size() == types.size() && element.size() == shapes.size(), "the element has ",
             element.size(), " components, but ", types.size(), " types and ", shapes.size(),
             " shapes are declared");
  for (size_t i = 0; i < element.size(); ++i) {
    GN_REQUIRE(element[i].dtype() == types[i] && shapes[i].Accepts(element[i].shape()),
               "component ", i, " is ", element[i].ToString(), ", not ", types[i], shapes[i]);
  }
  return OkStatus();
}

Status SetOutputs(KernelContext& context, Element element) {
  GN_RETURN_IF_ERROR(CheckElement(context, element));
  for (int i = 0; i < context.num_outputs(); ++i) context.output(i) = std::move(element[i]);
  return OkStatus();
}

Status NewIterator(KernelContext& context) {
  context.output(0) = Tensor::OfObject(DType::kResource, std::make_shared<Iterator>());
  return OkStatus();
}

Status MakeIterator(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const DatasetPtr dataset, DatasetOf(context.input(0)));
  GN_ASSIGN_OR_RETURN(Iterator * iterator, context.ObjectInput<Iterator>(1));
  iterator->Start(*dataset);
  return OkStatus();
}

Status GetNext(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(Iterator * iterator, context.ObjectInput<Iterator>(0));
  GN_ASSIGN_OR_RETURN(std::optional<Element> element, iterator->Next(context));
  if (!element) return OutOfRange("the dataset has no more elements");
  return SetOutputs(context, *std::move(element));
}

Status GetNextAsOptional(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(Iterator * iterator, context.ObjectInput<Iterator>(0));
  GN_ASSIGN_OR_RETURN(std::optional<Element> element, iterator->Next(context));
  const auto optional = std::make_shared<Optional>();
  optional->has_value = element.has_value();
  if (element) {
    GN_RETURN_IF_ERROR(CheckElement(context, *element));
    for (const Tensor& component : *element) GN_RETURN_IF_ERROR(optional->Admit(component));
    optional->elements = *std::move(element);
  }
  context.output(0) = Tensor::OfObject(DType::kVariant, optional);
  return OkStatus();
}

Status Reduce(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const DatasetPtr dataset, DatasetOf(context.input(0)));
  GN_ASSIGN_OR_RETURN(const BoundFunction function, BoundFunction::Of(context));
  Element state = NamedInputs(context, "initial_state");
  for (Cursor next = dataset->start();;) {
    GN_ASSIGN_OR_RETURN(std::optional<Element> element, next(context));
    if (!element) return SetOutputs(context, std::move(state));
    std::ranges::move(*element, std::back_inserter(state));
    GN_ASSIGN_OR_RETURN(state, function(context, std::move(state)));
  }
}

Status SingleElement(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const DatasetPtr dataset, DatasetOf(context.input(0)));
  Cursor next = dataset->start();
  GN_ASSIGN_OR_RETURN(std::vector<Element> elements, TakeElements(next, 2, context));
  GN_REQUIRE(elements.size() == 1, "the dataset has ", elements.empty() ? "no" : "more than one",
             " element");
  return SetOutputs(context, std::move(elements[0]));
}

Status Cardinality(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const DatasetPtr dataset, DatasetOf(context.input(0)));
  context.output(0) = Tensor::Scalar(dataset->cardinality);
  return OkStatus();
}

}  // namespace

void RegisterIteratorKernels(KernelRegistry& kernels) {
  for (const char* op : {"AnonymousIterator", "AnonymousIteratorV3"}) kernels.Add(op, NewIterator);
  kernels.Add("MakeIterator", MakeIterator);
  for (const char* op : {"IteratorGetNext", "IteratorGetNextSync"}) kernels.Add(op, GetNext);
  kernels.Add("IteratorGetNextAsOptional", GetNextAsOptional);
  kernels.Add("ReduceDataset", Reduce);
  kernels.Add("DatasetToSingleElement", SingleElement);
  kernels.Add("DatasetCardinality", Cardinality);
}

}  // namespace grapnel
