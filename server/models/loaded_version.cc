#include "server/models/loaded_version.h"

#include "absl/strings/str_join.h"
#include "formats/bundle.h"
#include "formats/meta_graph.h"
#include "formats/model_files.h"
#include "formats/tensor_proto.h"
#include "grappler/item_builder.h"
#include "server/models/asset_copies.h"
#include "server/models/example_signatures.h"
#include "server/models/warm_up.h"
#include "session/session.h"

namespace grapnel {
namespace {

// Nothing that the files do not restore is initialized, so that a model cannot serve random
// weights.
StatusOr<std::vector<InitStep>> LoaderStepsOf(const Model& model) {
  if (!CheckHasWeights(model).ok())
    return NotFound(IndexPath(kVariablesPrefix), ": is missing, so the model has no weights");
  Status first_error;
  for (const auto& [name, signature] : model.signatures) {
    StatusOr<BuiltItem> built = BuildItem(model, {.signature = name, .generate_values = false});
    if (built.ok()) return std::move(built->item.init);
    first_error.Update(WithContext(built.status(), "signature '", name, "'"));
  }
  return first_error;
}

StatusOr<KeyedTensors> DefaultsOf(const proto::SignatureDef& signature) {
  KeyedTensors defaults;
  for (const auto& entry : signature.defaults()) {
    GN_ASSIGN_OR_RETURN(defaults[entry.key()], ImportTensor(entry.value()));
  }
  return defaults;
}

class LoadedVersion final : public ServedVersion {
 public:
  LoadedVersion(int64_t number, const VersionOptions& options)
      : number_(number), options_(options) {}

  Status Open(Model model, RequestQueue& queue) {
    GN_RETURN_IF_ERROR(assets_.Adopt(model));
    GN_ASSIGN_OR_RETURN(const ShapelessInputs shapeless, AddShapelessInputs(model));
    GN_ASSIGN_OR_RETURN(const std::vector<InitStep> loader_steps, LoaderStepsOf(model));
    SessionSettings settings = options_.session;
    settings.allow_soft_placement = true;
    GN_ASSIGN_OR_RETURN(session_, Session::CreateLocal(model.module, std::move(settings)));
    for (const InitStep& step : loader_steps)
      GN_RETURN_IF_ERROR(session_->RunInit(step, Cancellation(), StepLimits::kNone));

    proto::SavedModel stored;
    GN_REQUIRE(stored.ParseFromString(model.passthrough), "its signatures do not parse");
    for (const auto& entry : stored.meta_graphs(0).signature_def()) {
      proto::SignatureDefMap::Entry& described = *described_.add_signature_def();
      described.set_key(entry.key());
      *described.mutable_value() = entry.value();
      if (!model.signatures.contains(entry.key())) continue;
      GN_ASSIGN_OR_RETURN(KeyedTensors defaults, DefaultsOf(entry.value()));
      signatures_[entry.key()] = ServedSignature::Create(model, entry.key(), shapeless,
                                                         std::move(defaults), *session_, queue);
    }
    return OkStatus();
  }

  const ServedSignatures& served_signatures() const { return signatures_; }
  int64_t version() const override { return number_; }
  const proto::SignatureDefMap& signatures() const override { return described_; }

  StatusOr<KeyedTensors> Predict(const std::string& name, const KeyedTensors& inputs,
                                 const std::vector<std::string>& output_filter,
                                 const Cancellation& cancellation) const override {
    GN_ASSIGN_OR_RETURN(const ServedSignature* signature, Find(name, FailedPrecondition));
    return Run(*signature, inputs, output_filter, cancellation);
  }

  StatusOr<proto::ClassificationResult> Classify(const std::string& name,
                                                 const proto::ExampleInput& input,
                                                 const Cancellation& cancellation) const override {
    GN_ASSIGN_OR_RETURN(const Answer answer, Infer(name, CheckClassifies, input, cancellation));
    return ToClassifications(answer.outputs, answer.examples, options_.max_message_bytes);
  }

  StatusOr<proto::RegressionResult> Regress(const std::string& name,
                                            const proto::ExampleInput& input,
                                            const Cancellation& cancellation) const override {
    GN_ASSIGN_OR_RETURN(const Answer answer, Infer(name, CheckRegresses, input, cancellation));
    return ToRegressions(answer.outputs, answer.examples);
  }

 private:
  struct Answer {
    KeyedTensors outputs;
    int64_t examples;
  };

  // TensorFlow Serving's code for an unknown signature depends on the method.
  StatusOr<const ServedSignature*> Find(const std::string& name, ErrorMaker unknown) const {
    const auto found = signatures_.find(SignatureOrDefault(name));
    if (found == signatures_.end()) {
      const auto quote = [](std::string* out, const auto& entry) {
        *out += Str("'", entry.first, "'");
      };
      return unknown("the model has no signature '", SignatureOrDefault(name), "'; it has ",
                     absl::StrJoin(signatures_, ", ", quote));
    }
    GN_RETURN_IF_ERROR(WithContext(found->second.status(), "signature '", found->first, "'"));
    return found->second->get();
  }

  StatusOr<KeyedTensors> Run(const ServedSignature& signature, const KeyedTensors& inputs,
                             const std::vector<std::string>& output_filter,
                             const Cancellation& cancellation) const {
    return signature.Run(inputs, output_filter,
                         Cancellation(options_.session.timeout_seconds, &cancellation));
  }

  StatusOr<Answer> Infer(const std::string& name, Status (*check)(const Signature&),
                         const proto::ExampleInput& input, const Cancellation& cancellation) const {
    GN_ASSIGN_OR_RETURN(const ServedSignature* signature, Find(name, InvalidArgument));
    GN_RETURN_IF_ERROR(check(signature->signature()));
    GN_ASSIGN_OR_RETURN(const KeyedTensors inputs, InputsOf(input, options_.max_message_bytes));
    GN_ASSIGN_OR_RETURN(KeyedTensors outputs, Run(*signature, inputs, {}, cancellation));
    return Answer{std::move(outputs), inputs.at(kExamplesKey).size()};
  }

  const int64_t number_;
  const VersionOptions options_;
  proto::SignatureDefMap described_;
  AssetCopies assets_;
  std::unique_ptr<Session> session_;
  ServedSignatures signatures_;  // After the session, so that they go first.
};

}  // namespace

StatusOr<std::shared_ptr<const ServedVersion>> LoadVersion(const VersionToLoad& source,
                                                           const VersionOptions& options,
                                                           RequestQueue& queue,
                                                           const ServingLog& log) {
  const std::string& folder = source.folder;
  GN_ASSIGN_OR_RETURN(Model model, LoadModel(folder, {.tags = options.tags}));
  GN_REQUIRE(model.format == ModelFormat::kSavedModel, folder, ": is a ", NameOf(model.format),
             ", and only a SavedModel can be served; `optimize` writes one where its `output` is a "
             "folder");
  GN_REQUIRE(!model.signatures.empty(), folder,
             ": has no signature, so nothing can be asked of it");
  const std::string path = model.path;
  const auto version = std::make_shared<LoadedVersion>(source.number, options);
  const ServingLog log_of_version = [&](const std::string& line) {
    log(Str("version ", source.number, ": ", line));
  };
  const auto* replaced = dynamic_cast<const LoadedVersion*>(source.replaced);
  const ServedSignatures none;
  Status status = version->Open(std::move(model), queue);
  if (status.ok()) {
    status = WarmUp(path, version->served_signatures(),
                    replaced ? replaced->served_signatures() : none, log_of_version);
  }
  GN_RETURN_IF_ERROR(status.message().find(path) == std::string::npos ? WithContext(status, path)
                                                                      : status);
  for (const auto& [name, signature] : version->served_signatures()) {
    if (signature.ok() && !(*signature)->why_unbatched().empty()) {
      log_of_version(Str("signature '", name, "' is not batched: ", (*signature)->why_unbatched()));
    }
  }
  return version;
}

const std::string& SignatureOrDefault(const std::string& name) {
  static const std::string* const usual = new std::string("serving_default");
  return name.empty() ? *usual : name;
}

}  // namespace grapnel
