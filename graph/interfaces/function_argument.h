#pragma once

namespace grapnel {

// An op whose kernel calls a function when it likes, as a dataset's map does. A plan hands it the
// function as one more input, after the declared ones (runtime/function_value.h). To analyses and
// passes it is only a stateful op.
struct FunctionArgument {
  const char* attr;
};

}  // namespace grapnel
