#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <algorithm>
#include <cstring>

#include "base/kernel_scope.h"
#include "kernels/cpu/image/resample.h"

namespace grapnel {
namespace {

// The weighted sum of some runs of `count` elements.
void SumTaps(const std::vector<SampleWeight>& taps, const float* runs, int64_t count,
             float* __restrict to) {
  if (taps.empty()) std::fill_n(to, count, 0.0f);
  for (size_t t = 0; t < taps.size(); ++t) {
    const float* __restrict from = runs + taps[t].source * count;
    const float weight = taps[t].weight;
    for (int64_t i = 0; i < count; ++i) to[i] = (t == 0 ? 0 : to[i]) + weight * from[i];
  }
}

template <typename T>
void Interpolate(const T* low, const T* high, float fraction, int64_t count, float* __restrict to) {
  for (int64_t i = 0; i < count; ++i) to[i] = low[i] + (high[i] - low[i]) * fraction;
}

// A pixel of up to four channels is one vector, whose spare lanes run over into the next pixel.
using Pixel = float __attribute__((vector_size(16), aligned(4), may_alias));
constexpr int64_t kPixelLanes = 4;

const Pixel& PixelAt(const float* at) { return *reinterpret_cast<const Pixel*>(at); }
Pixel& PixelAt(float* at) { return *reinterpret_cast<Pixel*>(at); }
Pixel PixelAt(const uint8_t* at) {
  using Words = int32_t __attribute__((vector_size(16)));
  int32_t bytes;
  std::memcpy(&bytes, at, sizeof bytes);
  return __builtin_convertvector(bytes >> Words{0, 8, 16, 24} & 0xff, Pixel);
}

}  // namespace

void ResampleRows(const float* source, int64_t width, int64_t channels, const AxisTaps& rows,
                  const AxisTaps& columns, int64_t begin, int64_t end, float* output) {
  const int64_t source_size = width * channels, size = std::ssize(columns) * channels;
  std::vector<float> line(source_size + kPixelLanes), narrow(size + kPixelLanes);
  for (int64_t y = begin; y < end; ++y) {
    PollCancellation();
    Vectorized([&] {
      SumTaps(rows[y], source, source_size, line.data());
      float* pixel = channels > kPixelLanes ? output + y * size : narrow.data();
      for (const std::vector<SampleWeight>& taps : columns) {
        if (channels > kPixelLanes) {
          SumTaps(taps, line.data(), channels, pixel);
        } else {
          Pixel sum = {};
          for (const SampleWeight& tap : taps)
            sum += tap.weight * PixelAt(&line[tap.source * channels]);
          PixelAt(pixel) = sum;
        }
        pixel += channels;
      }
    });
    if (channels <= kPixelLanes) std::copy_n(narrow.data(), size, output + y * size);
  }
}

template <typename T>
void InterpolateRows(const T* source, int64_t width, int64_t channels,
                     const std::vector<Lerp>& rows, const std::vector<Lerp>& columns, int64_t begin,
                     int64_t end, float* output) {
  // An output row mixes two neighbouring source rows, so one slot for each parity keeps both.
  const int64_t line_size = std::ssize(columns) * channels;
  std::vector<float> lines(2 * (line_size + kPixelLanes));
  int64_t held[2] = {-1, -1};
  // A vector must not be read from the last pixels of a row.
  const int64_t vector_columns =
      std::ranges::find_if(columns,
                           [&](const Lerp& column) {
                             return channels > kPixelLanes ||
                                    (width - column.high) * channels < kPixelLanes;
                           }) -
      columns.begin();
  const auto widened = [&, channels, line_size](int64_t y) {
    float* line = &lines[y % 2 * (line_size + kPixelLanes)];
    if (held[y % 2] == y) return line;
    held[y % 2] = y;
    const T* row = source + y * width * channels;
    float* pixel = line;
    const Lerp* column = columns.data();
    for (const Lerp* last = column + vector_columns; column < last; ++column, pixel += channels) {
      const Pixel left = PixelAt(row + column->low * channels);
      PixelAt(pixel) = left + (PixelAt(row + column->high * channels) - left) * column->fraction;
    }
    for (; pixel < line + line_size; ++column, pixel += channels) {
      Interpolate(row + column->low * channels, row + column->high * channels, column->fraction,
                  channels, pixel);
    }
    return line;
  };
  Vectorized([&] {
    for (int64_t y = begin; y < end; ++y) {
      Interpolate(widened(rows[y].low), widened(rows[y].high), rows[y].fraction, line_size,
                  output + y * line_size);
    }
  });
}

template void InterpolateRows(const float*, int64_t, int64_t, const std::vector<Lerp>&,
                              const std::vector<Lerp>&, int64_t, int64_t, float*);
template void InterpolateRows(const uint8_t*, int64_t, int64_t, const std::vector<Lerp>&,
                              const std::vector<Lerp>&, int64_t, int64_t, float*);

void CopyNearestRows(const char* source, int64_t width, int64_t pixel_bytes, const AxisTaps& rows,
                     const AxisTaps& columns, int64_t begin, int64_t end, char* output) {
  const int64_t line_bytes = std::ssize(columns) * pixel_bytes;
  for (int64_t y = begin; y < end; ++y) {
    char* pixel = output + y * line_bytes;
    if (y > begin && rows[y][0].source == rows[y - 1][0].source) {
      std::memcpy(pixel, pixel - line_bytes, line_bytes);
      continue;
    }
    const char* row = source + rows[y][0].source * width * pixel_bytes;
    for (const std::vector<SampleWeight>& taps : columns) {
      std::memcpy(pixel, row + taps[0].source * pixel_bytes, pixel_bytes);
      pixel += pixel_bytes;
    }
  }
}

}  // namespace grapnel
