#include "server/models/warm_up.h"

#include <algorithm>
#include <set>

#include "base/interrupt.h"
#include "formats/warmup_requests.h"

namespace grapnel {
namespace {

// A made-up value may be the count of a loop.
constexpr double kGeneratedStepSeconds = 10;

// Gives the signatures that they warmed up.
StatusOr<std::set<std::string>> RunOwnRequests(const std::string& folder,
                                               const ServedSignatures& signatures) {
  GN_ASSIGN_OR_RETURN(const std::vector<WarmupRequest> requests, ReadWarmupRequests(folder));
  std::set<std::string> warm;
  for (const WarmupRequest& request : requests) {
    const auto found = signatures.find(request.signature);
    GN_REQUIRE(found != signatures.end(), request.name, ": the model has no signature '",
               request.signature, "'");
    const auto& signature = found->second;
    GN_RETURN_IF_ERROR(WithContext(signature.ok()
                                       ? (*signature)->WarmUp(request.inputs, /*step_seconds=*/0)
                                       : signature.status(),
                                   request.name));
    warm.insert(request.signature);
  }
  return warm;
}

// Other errors may be the fault of the made-up inputs.
bool FailsOnEveryInput(const Status& error, const ServedSignatures& signatures) {
  const bool may_be_initialized_later = std::ranges::any_of(signatures, [](const auto& entry) {
    return entry.second.ok() && (*entry.second)->changes_state();
  });
  return absl::IsUnimplemented(error) ||
         (absl::IsFailedPrecondition(error) && !may_be_initialized_later);
}

// Whether the replaced signature takes the inputs on which its successor failed.
bool WorkedBefore(const ServedSignatures::value_type& failed, const ServedSignatures& replaced) {
  const auto& [name, signature] = failed;
  const auto before = replaced.find(name);
  if (before == replaced.end() || !before->second.ok()) return false;
  const ServedSignature& old = **before->second;
  return !signature.ok() ||
         (!old.changes_state() &&
          old.WarmUp((*signature)->GeneratedInputs(), kGeneratedStepSeconds).ok());
}

}  // namespace

Status WarmUp(const std::string& folder, const ServedSignatures& signatures,
              const ServedSignatures& replaced, const ServingLog& log) {
  GN_ASSIGN_OR_RETURN(const std::set<std::string> warm, RunOwnRequests(folder, signatures));
  std::map<std::string, Status> broken;
  for (const auto& entry : signatures) {
    const auto& [name, signature] = entry;
    if (warm.contains(name)) continue;
    const Status status =
        signature.ok()
            ? (*signature)->WarmUp((*signature)->GeneratedInputs(), kGeneratedStepSeconds)
            : signature.status();
    GN_RETURN_IF_ERROR(WithContext(CheckInterrupt(), "warming up '", name, "'"));
    if (status.ok()) continue;
    if (!absl::IsDeadlineExceeded(status) && WorkedBefore(entry, replaced)) {
      return WithContext(status, "signature '", name,
                         "' fails on generated inputs that the version in service takes");
    }
    if (!signature.ok() || FailsOnEveryInput(status, signatures)) {
      broken[name] = WithContext(status, "signature '", name, "'");
    } else {
      log(Str("signature '", name,
              "' is not warm, since generated inputs fail: ", status.message()));
    }
  }
  if (const auto usual = broken.find(SignatureOrDefault("")); usual != broken.end())
    return usual->second;
  if (broken.size() == signatures.size()) return broken.begin()->second;
  for (const auto& [name, error] : broken) log(Str("it serves without ", error.message()));
  return OkStatus();
}

}  // namespace grapnel
