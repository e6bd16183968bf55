// Any bytes, as an .npz file, a TFRecord file or one record, give an error or readable tensors.
#include "formats/example.h"
#include "formats/npz.h"
#include "formats/prediction_log.h"
#include "formats/tfrecord.h"

namespace grapnel {
namespace {

void ReadAll(const std::map<std::string, Tensor>& tensors) {
  for (const auto& [name, tensor] : tensors) tensor.Fingerprint();
}

void ReadRecord(absl::string_view record) {
  if (const auto logged = ParsePredictionLog(record); logged.ok()) ReadAll(logged->inputs);
  const auto features = ReadFeatures(record, ExamplePart::kFeatures);
  for (const auto& [key, feature] : features.value_or(std::vector<NamedFeature>())) {
    for (const DType dtype : {DType::kString, DType::kFloat, DType::kInt64}) {
      FeatureValues values(dtype);
      if (values.Append(feature).ok()) values.ToVector(HeapAllocator()).IgnoreError();
    }
  }
}

}  // namespace
}  // namespace grapnel

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace grapnel;
  SetMemoryLimit(16 << 20);
  const absl::string_view bytes(data, size);
  if (const auto arrays = ParseNpz(bytes); arrays.ok()) ReadAll(*arrays);
  RecordReader reader(bytes);
  for (std::string record; reader.Next(record).value_or(false);) ReadRecord(record);
  ReadRecord(bytes);  // A changed record seldom gets past its checksum.
  return 0;
}
