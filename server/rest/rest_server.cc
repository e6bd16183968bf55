#include "server/rest/rest_server.h"

namespace grapnel {

StatusOr<std::unique_ptr<RestServer>> RestServer::Start(const RestOptions&, const ServedModel&,
                                                        ServingMetrics&) {
  return Unimplemented("this build has no REST server");
}

}  // namespace grapnel
