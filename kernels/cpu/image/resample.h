// The inner loops of resizing, over one image of interleaved channels.
#pragma once

#include <cstdint>
#include <vector>

namespace grapnel {

struct SampleWeight {
  int64_t source;
  float weight;
};

// For each output position along one axis, the source positions that it is a weighted sum of.
using AxisTaps = std::vector<std::vector<SampleWeight>>;

// `low + (high - low) * fraction`, which unlike a weighted sum keeps a flat area exactly flat.
struct Lerp {
  int64_t low, high;
  float fraction;
};

// Each of these writes the output rows [begin, end) of an image whose source has `width` columns.
void ResampleRows(const float* source, int64_t width, int64_t channels, const AxisTaps& rows,
                  const AxisTaps& columns, int64_t begin, int64_t end, float* output);
// T is float or uint8_t.
template <typename T>
void InterpolateRows(const T* source, int64_t width, int64_t channels,
                     const std::vector<Lerp>& rows, const std::vector<Lerp>& columns, int64_t begin,
                     int64_t end, float* output);
// `pixel_bytes` are copied from each position's first tap.
void CopyNearestRows(const char* source, int64_t width, int64_t pixel_bytes, const AxisTaps& rows,
                     const AxisTaps& columns, int64_t begin, int64_t end, char* output);

}  // namespace grapnel
