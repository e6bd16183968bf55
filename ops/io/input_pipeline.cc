// Iterators, readers and Python callbacks. Only an iterator that a step makes for itself runs. The
// rest are declared so that their outputs have types and shapes, for which values can be generated.
#include "graph/work.h"
#include "ops/io/element_shapes.h"
#include "ops/named_dims.h"

namespace grapnel {
namespace {

constexpr uint32_t kStatefulSource = kInputPipeline | kReadsState | kWritesState;

void RegisterIteratorOps(OpRegistry& ops) {
  const auto add = [&](const char* name, const char* signature, const std::string& attrs,
                       ShapeFunction shape = ScalarOutputs) {
    ops.Add({name, signature, attrs, kStatefulSource, shape, NoWork});
  };
  const std::string element = "output_types: list(type); output_shapes: list(shape)";
  const char* const any_element = "output_types: list(type) = []; output_shapes: list(shape) = []";
  const char* const handle = "() -> (handle: resource)";
  for (const char* name : {"Iterator", "IteratorV2"}) {
    add(name, handle, element + "; shared_name: string; container: string");
  }
  for (const char* name : {"AnonymousIterator", "AnonymousIteratorV3"}) add(name, handle, element);
  add("OneShotIterator", handle,
      element + "; dataset_factory: func; container: string = ''; shared_name: string = ''");
  for (const char* name : {"IteratorFromStringHandle", "IteratorFromStringHandleV2"}) {
    add(name, "(string_handle: string) -> (resource_handle: resource)", any_element);
  }
  add("IteratorToStringHandle", "(resource_handle: resource) -> (string_handle: string)", "");
  add("MakeIterator", "(dataset: variant, iterator: resource) -> ()", "");
  for (const char* name : {"IteratorGetNext", "IteratorGetNextSync"}) {
    add(name, "(iterator: resource) -> (components: output_types)", element, ElementShapes);
  }
  add("IteratorGetNextAsOptional", "(iterator: resource) -> (optional: variant)", element);
}

// Each op comes with reference handles and, as V2, with resources.
void RegisterReaderOps(OpRegistry& ops, const std::string& version, const std::string& handle) {
  const auto add_reader = [&](const char* name, const std::string& attrs) {
    ops.Add({name + version, "() -> (reader_handle: " + handle + ")",
             "container: string = ''; shared_name: string = ''; " + attrs, kStatefulSource, nullptr,
             NoWork});
  };
  add_reader("IdentityReader", "");
  add_reader("WholeFileReader", "");
  add_reader("TextLineReader", "skip_header_lines: int = 0");
  add_reader("TFRecordReader", "compression_type: string = ''");
  add_reader(
      "FixedLengthRecordReader",
      Str("header_bytes: int = 0; record_bytes: int; footer_bytes: int = 0; hop_bytes: int = 0",
          version.empty() ? "" : "; encoding: string = ''"));
  const std::string inputs = Str("(reader_handle: ", handle, ", queue_handle: ", handle);
  ops.Add({"ReaderRead" + version, inputs + ") -> (key: string, value: string)", "",
           kStatefulSource, ScalarOutputs, NoWork});
  ops.Add({"ReaderReadUpTo" + version,
           inputs + ", num_records: int64) -> (keys: string, values: string)", "", kStatefulSource,
           ShapePattern<"*,*,->?,?">, NoWork});
}

}  // namespace

Status ElementShapes(ShapeContext& context) {
  const std::vector<PartialShape>& shapes = context.attr("output_shapes").shapes();
  GN_REQUIRE(std::ssize(shapes) == context.num_outputs(), "there are ", shapes.size(),
             " output_shapes for ", context.num_outputs(), " output_types");
  for (int i = 0; i < context.num_outputs(); ++i) context.output(i).shape = shapes[i];
  return OkStatus();
}

void RegisterInputPipelineOps(OpRegistry& ops) {
  RegisterIteratorOps(ops);
  RegisterReaderOps(ops, "", "Ref(string)");
  RegisterReaderOps(ops, "V2", "resource");
  const char* const callback = "(input: Tin) -> (output: Tout)";
  const std::string attrs = "token: string; Tin: list(type); Tout: list(type)";
  ops.Add({"PyFunc", callback, attrs, kStatefulSource, nullptr, NoWork});
  ops.Add({"EagerPyFunc", callback, attrs + "; is_async: bool = false", kStatefulSource, nullptr,
           NoWork});
  ops.Add({"PyFuncStateless", callback, attrs, kInputPipeline, nullptr, NoWork});
}

}  // namespace grapnel
