// One signature of a loaded version: from a request's keyed tensors to a step, and back.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "formats/model.h"
#include "server/models/served_model.h"
#include "session/serving/request_queue.h"

namespace grapnel {

class Session;
class SessionCallable;

// TensorFlow Serving does not hold a request to its placeholders' shapes, and clients rely on that.
// So each signature's placeholder is given an Identity, which such a request feeds in its place.
// Gives the Identities' tensors by their placeholders'.
using ShapelessInputs = std::map<Value, Value>;
StatusOr<ShapelessInputs> AddShapelessInputs(Model& model);

// Thread-safe. It must not outlive the session or the queue.
class ServedSignature {
 public:
  // A client chooses its output filter, and must not make the server compile without end.
  static constexpr int kMaxFilteredSteps = 8;

  static StatusOr<std::unique_ptr<ServedSignature>> Create(const Model& model,
                                                           const std::string& name,
                                                           const ShapelessInputs& shapeless,
                                                           KeyedTensors defaults, Session& session,
                                                           RequestQueue& queue);

  const Signature& signature() const { return signature_; }
  // Whether a step leaves anything for later ones to see.
  bool changes_state() const { return changes_state_; }
  const std::string& why_unbatched() const { return whole_->queued.why_unbatched; }

  StatusOr<KeyedTensors> Run(const KeyedTensors& inputs,
                             const std::vector<std::string>& output_filter,
                             const Cancellation& cancellation) const;

  KeyedTensors GeneratedInputs() const;
  // Compiles for these inputs, and for any other shapes, within this thread's interrupt. Then runs
  // the step, past the queue, unless it changes state.
  Status WarmUp(const KeyedTensors& inputs, double step_seconds) const;

 private:
  struct Input {
    std::string name;
    std::string shapeless_name;
    DType dtype;
    PartialShape shape;  // That `name` takes.
  };
  struct Variant {
    auto operator<=>(const Variant&) const = default;

    std::vector<int> outputs;  // Indices into the signature's, ascending.
    bool is_shapeless = false;
  };
  struct Request {
    std::vector<Tensor> feeds;
    Variant variant;
    std::string misfit;  // Says which input made it shapeless.
  };
  struct Step {
    Variant variant;
    bool is_kept;
    std::shared_ptr<SessionCallable> callable;
    QueuedStep queued;
    mutable std::once_flag compiled;
  };

  ServedSignature(Signature signature, KeyedTensors defaults, Session& session, RequestQueue& queue)
      : signature_(std::move(signature)),
        defaults_(std::move(defaults)),
        session_(session),
        queue_(queue) {}

  Status FindFeeds(const Model& model, const std::string& name, const ShapelessInputs& shapeless);
  StatusOr<Request> Read(const KeyedTensors& inputs,
                         const std::vector<std::string>& output_filter) const;
  std::shared_ptr<const Step> MakeStep(const Variant& variant, bool is_kept) const;
  // It may compute more outputs than are asked for.
  std::shared_ptr<const Step> StepFor(const Variant& variant) const;
  Status Compile(const Step& step, std::vector<Tensor> feeds) const;

  const Signature signature_;
  const KeyedTensors defaults_;
  Session& session_;
  RequestQueue& queue_;
  std::vector<Input> inputs_;     // As in the signature.
  Feeds assets_;                  // That the step reads. They are fed after the inputs.
  std::vector<Tensor> examples_;  // For the inputs and the assets.
  bool changes_state_ = false;
  std::shared_ptr<const Step> whole_;

  mutable std::mutex mutex_;
  mutable std::map<Variant, std::shared_ptr<const Step>> variants_;
};

}  // namespace grapnel
