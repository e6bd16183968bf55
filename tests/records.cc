#include "tests/records.h"

#include "formats/sorted_table.h"
#include "formats/tensor_proto.h"
#include "formats/wire.h"
#include "proto/serving.pb.h"
#include "tests/expect.h"

namespace grapnel {
namespace {

using wire::Delimited;

std::string FeatureOf(const Tensor& values) {
  std::string list;
  if (values.dtype() == DType::kString) {
    for (const std::string& text : values.values<std::string>()) list += Delimited(1, text);
    return Delimited(1, list);
  }
  if (values.dtype() == DType::kFloat)
    return Delimited(2, Delimited(1, std::string(values.data(), values.byte_size())));
  for (const int64_t number : values.values<int64_t>()) wire::AppendVarint(list, number);
  return Delimited(3, Delimited(1, list));
}

std::string EntryOf(const std::string& key, const std::string& value) {
  return Delimited(1, Delimited(1, key) + Delimited(2, value));
}

}  // namespace

std::string RecordsOf(const std::vector<std::string>& records) {
  std::string bytes;
  for (const std::string& record : records) {
    std::string length;
    wire::AppendFixed32(length, record.size());
    wire::AppendFixed32(length, 0);
    for (const std::string& part : {length, record})
      wire::AppendFixed32(bytes += part, Checksum().Add(part).masked());
  }
  return bytes;
}

std::string ExampleOf(const std::map<std::string, Tensor>& features,
                      const std::map<std::string, Tensor>& feature_lists) {
  std::string context, lists;
  for (const auto& [key, values] : features) context += EntryOf(key, FeatureOf(values));
  for (const auto& [key, values] : feature_lists) {
    std::string steps;
    for (int64_t i = 0; i < values.dim(0); ++i)
      steps += Delimited(1, FeatureOf(values.Rows(i, i + 1)));
    lists += EntryOf(key, steps);
  }
  return Delimited(1, context) + (lists.empty() ? "" : Delimited(2, lists));
}

std::string PredictLogOf(const std::map<std::string, Tensor>& inputs,
                         const std::string& signature) {
  proto::PredictionLog log;
  proto::PredictRequest& request = *log.mutable_predict_log()->mutable_request();
  request.mutable_model_spec()->set_signature_name(signature);
  for (const auto& [key, value] : inputs) {
    proto::KeyedTensor& input = *request.add_inputs();
    input.set_key(key);
    Must(ExportTensor(value, *input.mutable_value()));
  }
  return log.SerializeAsString();
}

}  // namespace grapnel
