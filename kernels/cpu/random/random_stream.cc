#include "kernels/cpu/random/random_stream.h"

#include <unistd.h>

#include <bit>

#include "runtime/resources.h"

namespace grapnel {
namespace {

// A node's stream. It belongs to the session, so that every plan goes on where the last stopped.
class Stream final : public Object {
 public:
  explicit Stream(const Philox& start) : start_(start) {}

  absl::string_view kind() const override { return "a random stream"; }
  Philox Reserve(uint64_t blocks) { return start_.After(used_.fetch_add(blocks)); }

 private:
  const Philox start_;
  std::atomic<uint64_t> used_ = 0;
};

Status AllocateOutputs(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  GN_REQUIRE(context.num_outputs() == 0 || context.output(0).valid(),
             "the shape must be a vector of integers");
  return OkStatus();
}

Status RequirePhilox(const KernelContext& context, int input) {
  constexpr int32_t kAnyAlgorithm = 3;
  GN_ASSIGN_OR_RETURN(const int64_t algorithm, context.IntInput(input));
  if (algorithm == kPhiloxAlgorithm || algorithm == kAnyAlgorithm) return OkStatus();
  return Unimplemented("no kernel for random algorithm ", algorithm);
}

StatusOr<Philox> GivenStream(const KernelContext& context) {
  const std::vector<ArgSpec>& inputs = context.node().spec->inputs;
  if (const auto seed = std::ranges::find(inputs, "seed", &ArgSpec::name); seed != inputs.end()) {
    return StreamOfSeed(context.input(static_cast<int>(seed - inputs.begin())));
  }
  GN_RETURN_IF_ERROR(RequirePhilox(context, 3));
  const Tensor &key = context.input(1), &counter = context.input(2);
  GN_REQUIRE(key.size() == 1 && counter.size() >= 2,
             "the key must have one element and the counter two");
  return Philox(*key.data<uint64_t>(), counter.data<uint64_t>()[0], counter.data<uint64_t>()[1]);
}

class StatefulKernel final : public Kernel {
 public:
  StatefulKernel(std::function<Status(KernelContext&, Reserve)> draw, ObjectPtr stream)
      : draw_(std::move(draw)), stream_(std::move(stream)) {}

  Status Compute(KernelContext& context) const override {
    GN_RETURN_IF_ERROR(AllocateOutputs(context));
    return draw_(context, [&](uint64_t n) { return static_cast<Stream&>(*stream_).Reserve(n); });
  }

 private:
  std::function<Status(KernelContext&, Reserve)> draw_;
  ObjectPtr stream_;
};

}  // namespace

KernelOr MakeStateful(const KernelSetup& setup,
                      std::function<Status(KernelContext&, Reserve)> draw) {
  int64_t seeds[2] = {setup.node.attrs["seed"].integer(), setup.node.attrs["seed2"].integer()};
  const auto create = [&]() -> StatusOr<ObjectPtr> {
    if (seeds[0] == 0 && seeds[1] == 0 && getentropy(seeds, sizeof(seeds)) != 0) {
      return Unavailable("the system gave no random seed");
    }
    return std::make_shared<Stream>(Philox(seeds[0], 0, seeds[1]));
  };
  const std::string key = Str("random stream ", seeds[0], " ", seeds[1], " ", setup.node.name);
  GN_ASSIGN_OR_RETURN(ObjectPtr stream, setup.resources.FindOrCreate(key, create));
  return std::make_unique<StatefulKernel>(std::move(draw), std::move(stream));
}

// Users' seeds are small, so they are scrambled before they become a key and a counter.
StatusOr<Philox> StreamOfSeed(const Tensor& seed) {
  GN_REQUIRE(seed.size() == 2 && IsInteger(seed.dtype()), "the seed must be two integers, not ",
             seed.ToString());
  Philox scrambler(0x02461e293ec8f720, seed.IntAt(0), seed.IntAt(1));
  const uint64_t key = scrambler.DoubleWord();
  return Philox(key, 0, scrambler.DoubleWord());
}

Status DrawFromInputs(KernelContext& context, Draw draw) {
  GN_RETURN_IF_ERROR(AllocateOutputs(context));
  GN_ASSIGN_OR_RETURN(const Philox start, GivenStream(context));
  return draw(context, [&](uint64_t) { return start; });
}

// The variable holds the counter and then the key.
Status DrawFromGenerator(KernelContext& context, Draw draw) {
  GN_RETURN_IF_ERROR(AllocateOutputs(context));
  GN_RETURN_IF_ERROR(RequirePhilox(context, 1));
  GN_ASSIGN_OR_RETURN(Variable * variable, context.ObjectInput<Variable>(0));
  return variable->Update([&](Tensor& state) {
    GN_REQUIRE(state.dtype() == DType::kInt64 && state.size() >= 3,
               "a generator's state must be three int64 values, not ", state.ToString());
    return draw(context, [words = state.mutable_data<uint64_t>()](uint64_t blocks) {
      const Philox start(words[2], words[0], words[1]), next = start.After(blocks);
      words[0] = next.counter_low();
      words[1] = next.counter_high();
      return start;
    });
  });
}

uint32_t UniformBelow(Philox& stream, uint32_t limit) {
  const uint32_t skipped = std::has_single_bit(limit) ? 0 : UINT32_MAX % limit + 1;
  uint32_t word = stream.Word();
  while (word < skipped) word = stream.Word();
  return word % limit;
}

Status RequireFloating(const KernelContext& context) {
  if (IsFloating(context.output_type(0))) return OkStatus();
  return Unimplemented("no kernel for ", context.output_type(0), " elements");
}

Status SampleEachParameter(KernelContext& context, Reserve reserve,
                           absl::FunctionRef<double(Philox, double parameter)> sample) {
  const Tensor& parameters = context.input(context.num_inputs() - 1);
  GN_ASSIGN_OR_RETURN(Tensor result, context.Scratch(DType::kDouble, context.output(0).shape()));
  const Philox start = reserve(result.size() * kBlocksPerElement);
  context.pool().ParallelFor(result.size(), 300, [&](int64_t begin, int64_t end) {
    const int64_t count = parameters.size(), samples = result.size() / count;
    for (int64_t i = begin; i < end; ++i) {
      result.mutable_data<double>()[i] =
          sample(start.After((i % count * samples + i / count) * kBlocksPerElement),
                 parameters.DoubleAt(i % count));
    }
  });
  return context.SetOutputConverted(0, result);
}

}  // namespace grapnel
