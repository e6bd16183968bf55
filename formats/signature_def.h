#pragma once

#include "formats/model.h"

namespace grapnel {
namespace proto {
class SignatureDef;
}

StatusOr<Signature> ImportSignature(const proto::SignatureDef& definition);

}  // namespace grapnel
