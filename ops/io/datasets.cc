// The datasets of tf.data that read no file. All count as stateful, since what they do depends on
// their functions and happens when they are read.
#include "graph/interfaces/function_argument.h"
#include "graph/shape_context.h"
#include "graph/work.h"
#include "ops/io/element_shapes.h"

namespace grapnel {
namespace {

constexpr uint32_t kTraits = kReadsState | kWritesState;
constexpr char kElement[] = "output_types: list(type); output_shapes: list(shape)";
constexpr char kMetadata[] = "metadata: string = ''";

void AddDataset(OpRegistry& ops, const char* name, const std::string& inputs,
                const std::string& attrs) {
  ops.Add(
      {name, Str("(", inputs, ") -> (handle: variant)"), attrs, kTraits, ScalarOutputs, NoWork});
}

// Of `input_dataset` and more inputs, with the usual attributes and more.
void AddStage(OpRegistry& ops, const char* name, const std::string& inputs = "",
              const std::string& attrs = "") {
  AddDataset(ops, name, Str("input_dataset: variant", inputs.empty() ? "" : ", ", inputs),
             Str(kElement, "; ", kMetadata, attrs.empty() ? "" : "; ", attrs));
}

void RegisterSources(OpRegistry& ops) {
  const std::string tensors =
      Str("Toutput_types: list(type); output_shapes: list(shape); ", kMetadata);
  const char* const replicates = "; replicate_on_split: bool = false";
  AddDataset(ops, "TensorDataset", "components: Toutput_types", tensors);
  AddDataset(ops, "TensorSliceDataset", "components: Toutput_types",
             Str(tensors, "; is_files: bool = false", replicates));
  AddDataset(ops, "RangeDataset", "start: int64, stop: int64, step: int64",
             Str(kElement, "; ", kMetadata, replicates));
  AddDataset(ops, "ZipDataset", "input_datasets: N*variant", Str(kElement, "; ", kMetadata));
  for (const char* name : {"DummyMemoryCache", "DummySeedGenerator"}) {
    ops.Add({name, "() -> (handle: resource)", "", kTraits, ScalarOutputs, NoWork});
  }
}

void RegisterStages(OpRegistry& ops) {
  for (const char* name : {"RepeatDataset", "SkipDataset", "TakeDataset"}) {
    AddStage(ops, name, "count: int64");
  }
  AddStage(ops, "ConcatenateDataset", "another_dataset: variant");
  AddStage(ops, "ShardDataset", "num_shards: int64, index: int64",
           "require_non_empty: bool = false");
  AddStage(ops, "CacheDatasetV2", "filename: string, cache: resource");
  const char* const shuffled = "buffer_size: int64, seed: int64, seed2: int64";
  const char* const reshuffles = "reshuffle_each_iteration: bool = true";
  AddStage(ops, "ShuffleDataset", shuffled, reshuffles);
  AddStage(ops, "ShuffleDatasetV3", Str(shuffled, ", seed_generator: resource"), reshuffles);
  AddStage(ops, "PrefetchDataset", "buffer_size: int64",
           "slack_period: int = 0; legacy_autotune: bool = true; buffer_size_min: int = 0");
  AddStage(ops, "OptionsDataset", "", "serialized_options: string");
  AddDataset(ops, "RewriteDataset", "input_dataset: variant, rewrite_name: string", kElement);
  AddDataset(ops, "AssertCardinalityDataset", "input_dataset: variant, cardinality: int64",
             kElement);
}

void RegisterBatching(OpRegistry& ops) {
  const char* const copies = "parallel_copy: bool = false";
  AddStage(ops, "BatchDataset", "batch_size: int64");
  AddStage(ops, "BatchDatasetV2", "batch_size: int64, drop_remainder: bool", copies);
  AddStage(ops, "ParallelBatchDataset",
           "batch_size: int64, num_parallel_calls: int64, drop_remainder: bool",
           Str(copies, "; deterministic: string = 'default'"));
  AddDataset(
      ops, "PaddedBatchDatasetV2",
      "input_dataset: variant, batch_size: int64, padded_shapes: N*int64, "
      "padding_values: Toutput_types, drop_remainder: bool",
      Str("Toutput_types: list(type); output_shapes: list(shape); ", kMetadata, "; ", copies));
  AddStage(ops, "UnbatchDataset");
  AddStage(ops, "WindowDataset", "size: int64, shift: int64, stride: int64, drop_remainder: bool");
}

void RegisterFunctionStages(OpRegistry& ops) {
  const auto add = [&ops](const char* name, const char* function, const std::string& inputs,
                          const std::string& attrs) {
    AddStage(ops, name, inputs, Str(function, ": func; Targuments: list(type)", attrs));
    ops.Implement(name, FunctionArgument{function});
  };
  const std::string captured = "other_arguments: Targuments";
  const std::string maps =
      "; use_inter_op_parallelism: bool = true; preserve_cardinality: bool = false";
  const std::string ordered = "; deterministic: string = 'default'";
  add("MapDataset", "f", captured, maps + "; force_synchronous: bool = false");
  add("ParallelMapDataset", "f", captured + ", num_parallel_calls: int32",
      maps + "; sloppy: bool = false");
  add("ParallelMapDatasetV2", "f", captured + ", num_parallel_calls: int64",
      maps + ordered + "; use_unbounded_threadpool: bool = false");
  add("FilterDataset", "predicate", captured, "");
  add("TakeWhileDataset", "predicate", captured, "");
  add("FlatMapDataset", "f", captured, "");
  const std::string cycles = captured + ", cycle_length: int64, block_length: int64";
  add("InterleaveDataset", "f", cycles, "");
  add("ParallelInterleaveDatasetV4", "f",
      cycles + ", buffer_output_elements: int64, prefetch_input_elements: int64, " +
          "num_parallel_calls: int64",
      ordered);
  add("ScanDataset", "f", "initial_state: Tstate, " + captured,
      "; Tstate: list(type); preserve_cardinality: bool = false; use_default_device: bool = true");
}

void RegisterConsumers(OpRegistry& ops) {
  ops.Add({"ReduceDataset",
           "(input_dataset: variant, initial_state: Tstate, other_arguments: Targuments) -> "
           "(components: output_types)",
           Str(kElement, "; ", kMetadata, "; f: func; Tstate: list(type); Targuments: list(type); ",
               "use_inter_op_parallelism: bool = true"),
           kTraits, ElementShapes});
  ops.Implement("ReduceDataset", FunctionArgument{"f"});
  ops.Add({"DatasetToSingleElement", "(dataset: variant) -> (components: output_types)",
           Str(kElement, "; ", kMetadata), kTraits, ElementShapes});
  ops.Add({"DatasetCardinality", "(input_dataset: variant) -> (cardinality: int64)",
           "cardinality_options: string = ''", kTraits, ScalarOutputs, NoWork});
}

}  // namespace

void RegisterDatasetOps(OpRegistry& ops) {
  RegisterSources(ops);
  RegisterStages(ops);
  RegisterBatching(ops);
  RegisterFunctionStages(ops);
  RegisterConsumers(ops);
}

}  // namespace grapnel
