#include "server/models/warm_up.h"

#include <algorithm>
#include <set>

#include "formats/warmup_requests.h"

namespace grapnel {
namespace {

// Gives the signatures that they warmed up.
StatusOr<std::set<std::string>> RunOwnRequests(const std::string& folder,
                                               const ServedSignatures& signatures,
                                               const Cancellation& cancellation) {
  GN_ASSIGN_OR_RETURN(const std::vector<WarmupRequest> requests, ReadWarmupRequests(folder));
  std::set<std::string> warm;
  for (const WarmupRequest& request : requests) {
    const auto found = signatures.find(request.signature);
    GN_REQUIRE(found != signatures.end(), request.name, ": the model has no signature '",
               request.signature, "'");
    const auto& signature = found->second;
    GN_RETURN_IF_ERROR(WithContext(
        signature.ok() ? (*signature)->WarmUp(request.inputs, cancellation) : signature.status(),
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

}  // namespace

Status WarmUp(const std::string& folder, const ServedSignatures& signatures, const ServingLog& log,
              const Cancellation& cancellation) {
  GN_ASSIGN_OR_RETURN(const std::set<std::string> warm,
                      RunOwnRequests(folder, signatures, cancellation));
  std::map<std::string, Status> broken;
  for (const auto& [name, signature] : signatures) {
    Status status = signature.status();
    if (signature.ok() && !warm.contains(name))
      status = (*signature)->WarmUpOnGeneratedInputs(cancellation);
    GN_RETURN_IF_ERROR(WithContext(cancellation.Check(), "warming up '", name, "'"));
    if (!signature.ok() || FailsOnEveryInput(status, signatures)) {
      broken[name] = WithContext(status, "signature '", name, "'");
      continue;
    }
    if (!status.ok())
      log(Str("signature '", name,
              "' is not warm, since generated inputs fail: ", status.message()));
    // A request that needs it compiles it, and reports what is wrong.
    (*signature)->CompileGeneralPlan(cancellation).IgnoreError();
  }
  GN_RETURN_IF_ERROR(WithContext(cancellation.Check(), "warming up"));
  if (const auto usual = broken.find(SignatureOrDefault("")); usual != broken.end())
    return usual->second;
  if (broken.size() == signatures.size()) return broken.begin()->second;
  for (const auto& [name, error] : broken) log(Str("it serves without ", error.message()));
  return OkStatus();
}

}  // namespace grapnel
