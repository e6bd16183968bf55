// The requests of a load test, read before it begins.
#pragma once

#include <string>
#include <vector>

#include "grappler/item.h"

namespace grapnel::workflows {

struct HeldRequests {
  // Whether they differ in a dimension other than the first.
  bool VaryBeyondRows() const;
  // Of the median request.
  int64_t UsualRows() const;

  std::vector<std::vector<Tensor>> values;  // At least one.
  std::shared_ptr<const RequestSet> set;    // That they are the first of, or null.
};

// The item's requests, as many as fit in a bounded share of memory, or else its feeds.
StatusOr<HeldRequests> HoldRequests(const GrapplerItem& item);
// Where only the first `held` of a set's requests are sent, a sentence that says so.
std::vector<std::string> NotesOnHeld(const RequestSet* set, size_t held);

}  // namespace grapnel::workflows
