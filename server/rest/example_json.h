// The bodies of :classify and :regress requests, and of their answers.
#pragma once

#include <string>

#include "proto/serving.pb.h"
#include "session/rest/json_document.h"

namespace grapnel {

// A feature's values give its type: strings are bytes; whole numbers and bools are int64; and a
// list in which any number has a fraction or an exponent is float32.
StatusOr<proto::ExampleInput> ReadExamplesJson(const JsonValue& body);

std::string WriteResultsJson(const proto::ClassificationResult& result);
std::string WriteResultsJson(const proto::RegressionResult& result);

}  // namespace grapnel
