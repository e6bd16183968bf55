// What answers say of the user's requests.
#pragma once

#include "experiments/accuracy.h"
#include "experiments/measure.h"
#include "workflows/render/parts.h"

namespace grapnel::workflows {

// "all 12 requests, of 3 shapes", or "1000 of 52000 requests, of one shape".
std::string RequestsInWords(const RequestUse& use);
Json ToJson(const RequestUse& use);

// Under the key "requests".
void AddRequestTimes(const RequestTimes& times, Answer& answer);
// Under the key "accuracy". `subject` says whose it is: "B against A".
void AddAccuracy(const Accuracy& accuracy, const std::string& subject, Answer& answer);

}  // namespace grapnel::workflows
