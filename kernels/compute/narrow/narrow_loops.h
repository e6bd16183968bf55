// The inner loops of GEMMs in int8 and bfloat16, in a table for each type and instruction set.
//
// Both operands are sequences of 32-bit words along the depth: four int8 values or two bfloat16
// ones. The right-hand one lies in panels of 16 columns, in which a line of 64 bytes holds one word
// of each column. That layout is the same for every instruction set.
#pragma once

#include <cstdint>

namespace grapnel {

inline constexpr int kLineBytes = 64;
inline constexpr int kPanelColumns = 16;
// The most columns in one call of `multiply`.
inline constexpr int kStripColumns = 64;
// The depth is filled up with zeros to a multiple of this.
inline constexpr int kDepthUnit = 16;
// So many neighbours are rotated together; past the last such block, kDepthUnit are.
inline constexpr int kRotatedBlock = 64;

// The lines that each panel starts with: a float32 scale for each column, and an int32 that takes
// back what adding 128 to every left-hand value adds to its sum.
enum PanelHeader { kScaleLine, kOffsetLine, kHeaderLines };

// Some rows times one strip of columns.
struct NarrowStrip {
  // Each row is a line that starts with its scale, and then its planes.
  const char* rows;
  int64_t row_count, row_stride, plane_stride;
  const char* panels;
  int64_t panel_stride, words, columns;
  float* c;
  int64_t c_stride;
  const float* bias;      // May be null.
  const float* residual;  // May be null, or `c`.
  // Of what follows the strip, to be fetched into the cache meanwhile.
  int64_t upcoming_bytes;
};

struct NarrowLoops {
  const char* name;
  int tile_rows;
  // How many forms of a left-hand row `multiply` reads.
  int planes;
  // Writes the words of `count` values, and gives the scale that they stand under. For int8 the
  // values are first multiplied by `factors` and rotated, into `scratch`, which may be `values`; a
  // row that is not finite gets the scale NaN. All but `values` have room for the filled-up depth.
  float (*encode)(const float* values, int64_t count, const float* factors, float* scratch,
                  char* words);
  // Turns the words of a left-hand row into its planes, in place. Null where they are that already.
  void (*spread)(char* words, int64_t plane_stride);
  void (*multiply)(const NarrowStrip& strip);
};

extern const NarrowLoops kBaselineInt8Loops, kBaselineBfloat16Loops;
extern const NarrowLoops kAvx2Int8Loops, kAvxVnniLoops, kAvx2Bfloat16Loops;
extern const NarrowLoops kAvx512Int8Loops, kAvx512VnniLoops, kAvx512Bfloat16Loops, kAvx512Bf16Loops;

}  // namespace grapnel
