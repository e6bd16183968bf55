// Which of a step's inputs each part of a stored request is for.
#pragma once

#include <string>
#include <vector>

#include "grappler/item_builder.h"
#include "grappler/request_source.h"

namespace grapnel {

struct FedInput {
  std::string key;   // The signature's, or else the node's name.
  std::string name;  // "x:0".
  DType dtype;
  PartialShape shape;  // As the graph and the user's `shapes` say.
};

// The one that `request` names, or else the one that BuildItem takes. Empty without any.
std::string SignatureNameOf(const Model& model, const ItemRequest& request);

// By a key of the signature, or else by a tensor's name.
StatusOr<FedInput> FindFedInput(const Model& model, const ItemRequest& request,
                                const std::string& name);

// What the first request shows of all.
class RequestLayout {
 public:
  // An input that `request` gives is not taken from the stored ones. `unfed` is its item, built
  // without generated values.
  static StatusOr<RequestLayout> Of(const Model& model, const ItemRequest& request,
                                    const GrapplerItem& unfed, const StoredRequest& first);

  // The same inputs in the same order, whatever the request.
  StatusOr<Feeds> FeedsOf(const StoredRequest& stored) const;
  // One sentence for each choice that was made.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  class Matcher;

  struct Part {
    FedInput input;
    std::string stored_key;  // Of the tensor or the feature.
    bool takes_records = false;
  };

  static StatusOr<Tensor> ValueOf(const Part& part, const StoredRequest& stored);

  std::vector<Part> parts_;
  std::vector<std::string> tensor_keys_;
  std::vector<std::string> notes_;
};

}  // namespace grapnel
