#include "formats/example_input.h"

#include "proto/serving.pb.h"

namespace grapnel {

StatusOr<Tensor> SerializedExamples(const proto::ExampleInput& input) {
  const bool has_context = input.has_example_list_with_context();
  const auto& list = has_context ? input.example_list_with_context() : input.example_list();
  GN_REQUIRE(!list.examples().empty(), "the input holds no examples");
  GN_ASSIGN_OR_RETURN(Tensor examples, Tensor::Allocate(DType::kString, {list.examples_size()}));
  // Messages that are joined merge, and of a key that repeats the last counts.
  for (int i = 0; i < list.examples_size(); ++i)
    examples.mutable_data<std::string>()[i] =
        (has_context ? list.context() : "") + list.examples(i);
  return examples;
}

}  // namespace grapnel
