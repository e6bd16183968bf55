// Between the names that users know, which are a signature's keys, and the graph's tensors.
#pragma once

#include <string>
#include <vector>

#include "formats/model.h"

namespace grapnel {

// "'a', 'b', 'c' and 4 more".
std::string ListNames(const std::vector<std::string>& names, size_t most = 6);

// A key wins over a node of the same name, which is still there as "NAME:0". The error for a wrong
// name lists the right ones. The graph and the signature must outlive this.
class StepNames {
 public:
  StepNames(const Graph& graph, const Signature& signature)
      : graph_(graph), signature_(signature) {}

  StatusOr<Value> ResolveInput(const std::string& name) const;
  // The name, in the graph, of a tensor or a target.
  StatusOr<std::string> ResolveFetch(const std::string& name) const;

  // Both take the name that Graph::NameOf gives. The key is empty where the tensor has none.
  std::string KeyOfInput(const std::string& tensor) const;
  std::string OfInput(const std::string& tensor) const;

 private:
  const std::string& Translate(const std::string& name,
                               const std::vector<SignatureTensor>& tensors) const;

  const Graph& graph_;
  const Signature& signature_;
};

}  // namespace grapnel
