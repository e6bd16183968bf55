#include "grappler/example_feeds.h"

#include <algorithm>

#include "grappler/composite_inputs.h"
#include "grappler/shape_search.h"
#include "grappler/value_facts.h"

namespace grapnel {
namespace {

// Many inputs may flow into the same readers, so each of many is followed less far.
constexpr int64_t kReaderStepsInAll = 1 << 21, kFewestReaderSteps = 32, kMostReaderSteps = 1 << 14;
// Of the tensors whose values a search may write; it then gives up.
constexpr int64_t kMaxTrialElements = 1 << 26;

class Generator {
 public:
  Generator(const std::vector<OpenInput>& inputs, size_t feed_count, const Feeds& given,
            const ExampleSettings& settings, absl::string_view image_file)
      : inputs_(inputs),
        feed_count_(feed_count),
        given_(given),
        settings_(settings),
        image_file_(image_file) {}

  StatusOr<Feeds> ForTrial(const ShapeChoice& choice) {
    GN_REQUIRE(trial_elements_ <= kMaxTrialElements, "the search has written too much");
    GN_ASSIGN_OR_RETURN(const ExampleFeeds examples, Generate(choice, /*is_trial=*/true));
    Feeds feeds = given_;
    for (const ExampleFeed& example : examples.feeds) feeds.push_back(example.feed);
    return feeds;
  }

  StatusOr<ExampleFeeds> Generate(const ShapeChoice& choice, bool is_trial) {
    ExampleFeeds result{std::vector<ExampleFeed>(feed_count_)};
    std::vector<Shape> shapes;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const ShapeChoice::Completed completed = choice.Complete(inputs_[i], i);
      shapes.push_back(completed.shape);
      if (completed.has_batch) result.batch = choice.batch;
      if (completed.has_length) result.length = choice.length;
    }
    const int64_t sequence_length = ShortestSequence(shapes, choice);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const OpenInput& input = inputs_[i];
      const auto layouts = LayOutParts(input, shapes[i], choice.length);
      GN_RETURN_IF_ERROR(WithContext(layouts.status(), "input '", input.parts[0].key, "'"));
      if (input.kind == OpenInput::kSparse && shapes[i].size() > 1) result.length = choice.length;
      for (size_t p = 0; p < input.parts.size(); ++p) {
        const InputPart& part = input.parts[p];
        const StatusOr<Example> example =
            Make((*layouts)[p],
                 {part.name, part.dtype, (*layouts)[p].shape, part.readers, choice.batch,
                  sequence_length, settings_.seed, image_file_, choice.length, part.vocabulary},
                 is_trial);
        GN_RETURN_IF_ERROR(WithContext(example.status(), "input '", part.key, "'"));
        result.feeds[part.index] = {
            {part.name, example->value},
            Str(example->value.ToString(), " with ", example->description, Caveat(input, p))};
        result.is_random |= example->is_random;
        if (example->has_open_size) result.length = choice.length;
      }
    }
    return result;
  }

 private:
  StatusOr<Example> Make(const PartLayout& layout, const ExampleRequest& request, bool is_trial) {
    const int64_t elements = NumElements(request.shape);
    // Inference reads no large tensor, so a trial leaves its pages untouched.
    const bool needs_values = !is_trial || elements <= kMaxInferredElements;
    if (layout.example || needs_values || request.dtype == DType::kString) {
      trial_elements_ = AddDims(trial_elements_, std::max<int64_t>(elements, 0));
    }
    if (layout.example) return *layout.example;
    if (needs_values) return MakeExample(request);
    GN_ASSIGN_OR_RETURN(Tensor unwritten, Tensor::Allocate(request.dtype, request.shape));
    return Example{std::move(unwritten)};
  }

  // No sequence is shorter than the shortest second dimension or, where that is the batch, first.
  int64_t ShortestSequence(const std::vector<Shape>& shapes, const ShapeChoice& choice) const {
    std::optional<int64_t> length;
    const auto note = [&length](const Shape& shape, int axis) {
      if (shape.size() > 1) length = std::min(length.value_or(shape[axis]), shape[axis]);
    };
    for (size_t i = 0; i < shapes.size(); ++i) note(shapes[i], choice.inputs[i].batch_axis != 1);
    for (const Feed& feed : given_) note(feed.value.shape(), 1);
    return length.value_or(1);
  }

  const char* Caveat(const OpenInput& input, size_t part) const {
    if (input.is_declared || part > 0 || (settings_.length > 0 && input.shape.has_rank()))
      return "";
    return input.kind == OpenInput::kDense ? "; the shape is a guess, which `shapes` replaces"
                                           : "; the sizes are a guess, which `length` replaces";
  }

  const std::vector<OpenInput>& inputs_;
  const size_t feed_count_;
  const Feeds& given_;
  const ExampleSettings& settings_;
  const absl::string_view image_file_;
  int64_t trial_elements_ = 0;
};

}  // namespace

StatusOr<ExampleFeeds> MakeExampleFeeds(const Module& module, const Feeds& given,
                                        absl::Span<const MissingInput> missing,
                                        const std::vector<bool>& needed,
                                        const ExampleSettings& settings) {
  if (missing.empty()) return ExampleFeeds();
  GN_ASSIGN_OR_RETURN(const Shapes shapes, Shapes::Infer(module, module.graph, {}));
  const int64_t max_steps =
      std::clamp(kReaderStepsInAll / std::ssize(missing), kFewestReaderSteps, kMostReaderSteps);
  std::vector<OpenInput> inputs;
  bool has_strings = false;
  for (const MissingInput& each : missing) {
    inputs.push_back(ExamineInput(module, shapes, each, inputs.size(), max_steps));
    has_strings |= inputs.back().parts[0].dtype == DType::kString;
  }
  FindVocabularies(module, shapes, max_steps, inputs);
  inputs = JoinComposites(std::move(inputs));
  std::string image_file;
  if (has_strings) {
    GN_ASSIGN_OR_RETURN(image_file, ExampleImageFile(module, kUsualImageSize));
  }
  Generator generator(inputs, missing.size(), given, settings, image_file);
  const ShapeChoice choice =
      SearchShapes(module, inputs, needed, settings,
                   [&generator](const ShapeChoice& trial) { return generator.ForTrial(trial); });
  return generator.Generate(choice, /*is_trial=*/false);
}

}  // namespace grapnel
