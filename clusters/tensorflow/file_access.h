// TensorFlow's kernels open any file that a model names. So before it runs a model, each path must
// be shown to be readable, and nothing may write.
#pragma once

#include <functional>
#include <vector>

#include "formats/model.h"
#include "grappler/item.h"

namespace grapnel {

// For a session that runs the item's init ops, queue runners and step. A path that is computed,
// and so unknown until then, is PermissionDenied unless every file is readable.
Status CheckFileAccess(const GrapplerItem& item, bool allow_file_writes);

// The same for other values of the item's feeds, which may be paths. It is thread-safe, and quick
// where the step uses no file.
using FeedCheck = std::function<Status(absl::Span<const Tensor> feeds)>;
StatusOr<FeedCheck> FileAccessOfFeeds(const GrapplerItem& item, bool allow_file_writes);

// For tf.saved_model.load of `model`, and then the item's step. The item says what is readable.
Status CheckFileAccessOfLoader(const Model& model, const GrapplerItem& item,
                               bool allow_file_writes);

}  // namespace grapnel
