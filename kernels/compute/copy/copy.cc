#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <algorithm>
#include <cstring>

#include "kernels/compute/copy/copy.h"
#include "kernels/compute/copy/transpose_square.h"

namespace grapnel {
namespace {

constexpr double kCyclesPerByte = 0.125;
// Below this, asking the pool costs more than it could save.
constexpr int64_t kSerialBytes = 32 << 10;
// A transpose works on squares of this side, which stay in the first-level cache.
constexpr int64_t kTile = 32;

// One loop of a copy. Strides are in bytes.
struct Loop {
  int64_t size;
  int64_t from;
  int64_t to;
};

template <int kWidth>
void CopyPlaneOfWidth(const char* from, char* to, Loop columns, Loop rows) {
  for (int64_t r = 0; r < rows.size; ++r, from += rows.from, to += rows.to) {
    if (columns.from == 0 && columns.to == kWidth) {
      char value[kWidth];
      std::memcpy(value, from, kWidth);
      const auto fill = [value, to, count = columns.size] {
        for (int64_t c = 0; c < count; ++c) std::memcpy(to + c * kWidth, value, kWidth);
      };
      (kWidth == 4 || kWidth == 8) && columns.size >= kTile * 2 ? Vectorized(fill) : fill();
    } else {
      for (int64_t c = 0; c < columns.size; ++c) {
        std::memcpy(to + c * columns.to, from + c * columns.from, kWidth);
      }
    }
  }
}

// Nested loops, innermost first, with neighbours that walk memory as one merged.
class CopyPlan {
 public:
  explicit CopyPlan(DType dtype) : dtype_(dtype), element_(SizeOf(dtype)), width_(element_) {}

  // Strides are in elements.
  void AddOuterLoop(int64_t size, int64_t from_stride, int64_t to_stride) {
    empty_ |= size == 0;
    if (empty_ || size == 1) return;
    const Loop loop{size, from_stride * element_, to_stride * element_};
    const auto continues = [&](const Loop& inner) {
      return loop.from == inner.from * inner.size && loop.to == inner.to * inner.size;
    };
    if (depth_ == 0 && continues({1, width_, width_})) {
      width_ *= size;
    } else if (depth_ > 0 && continues(loops_[depth_ - 1])) {
      loops_[depth_ - 1].size *= size;
    } else {
      loops_[depth_++] = loop;
    }
  }

  void Run(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset,
           ThreadPool& pool) {
    if (empty_) return;
    const char* source = from.data() + from_offset * element_;
    char* target = to.mutable_data() + to_offset * element_;
    if (depth_ == 0) return CopyRun(source, target, pool);
    if (depth_ == 1) loops_[depth_++] = {1, 0, 0};
    ChooseTranspose();
    int64_t bytes = width_;
    for (int i = 0; i < depth_; ++i) bytes *= loops_[i].size;
    // The outermost loop that is long enough to share out evenly; failing that, the longest.
    int shared = depth_ - 1;
    for (int i = shared - 1; i >= 0 && loops_[shared].size < 8 * pool.size(); --i) {
      if (loops_[i].size > loops_[shared].size) shared = i;
    }
    const Loop loop = loops_[shared];
    if (bytes < kSerialBytes) return Walk(source, target, depth_ - 1, shared, loop.size);
    const double cost = static_cast<double>(bytes) / loop.size * (kCyclesPerByte + 1.0 / width_);
    pool.ParallelFor(loop.size, cost, [&](int64_t begin, int64_t end) {
      Walk(source + begin * loop.from, target + begin * loop.to, depth_ - 1, shared, end - begin);
    });
  }

 private:
  void CopyRun(const char* from, char* to, ThreadPool& pool) const {
    if (width_ < kSerialBytes) return CopyElements(dtype_, from, to, width_ / element_);
    pool.ParallelFor(width_ / element_, element_ * kCyclesPerByte, [&](int64_t begin, int64_t end) {
      CopyElements(dtype_, from + begin * element_, to + begin * element_, end - begin);
    });
  }

  // Where the innermost loop reads with a stride and another reads in order, they form the plane.
  void ChooseTranspose() {
    if (width_ > 16 || loops_[0].to != width_ || loops_[0].from == 0) return;
    for (int i = 1; i < depth_ && !transposes_; ++i) {
      transposes_ = loops_[i].from == width_;
      if (transposes_) std::rotate(loops_ + 1, loops_ + i, loops_ + i + 1);
    }
  }

  // Runs loops [0, level], of which `shared` only `count` times.
  void Walk(const char* from, char* to, int level, int shared, int64_t count) const {
    const auto loop_at = [&](int i) {
      return Loop{i == shared ? count : loops_[i].size, loops_[i].from, loops_[i].to};
    };
    const Loop loop = loop_at(level);
    if (level == 1) {
      return transposes_ ? TransposePlane(from, to, loop_at(0), loop)
                         : CopyPlane(from, to, loop_at(0), loop);
    }
    for (int64_t i = 0; i < loop.size; ++i) {
      Walk(from + i * loop.from, to + i * loop.to, level - 1, shared, count);
    }
  }

  void CopyPlane(const char* from, char* to, Loop columns, Loop rows) const {
    const bool is_plain = IsPlain(dtype_);
    switch (is_plain ? width_ : 0) {
      case 1:
        return CopyPlaneOfWidth<1>(from, to, columns, rows);
      case 2:
        return CopyPlaneOfWidth<2>(from, to, columns, rows);
      case 4:
        return CopyPlaneOfWidth<4>(from, to, columns, rows);
      case 8:
        return CopyPlaneOfWidth<8>(from, to, columns, rows);
      case 12:
        return CopyPlaneOfWidth<12>(from, to, columns, rows);
      case 16:
        return CopyPlaneOfWidth<16>(from, to, columns, rows);
      default:
        break;
    }
    for (int64_t r = 0; r < rows.size; ++r, from += rows.from, to += rows.to) {
      for (int64_t c = 0; c < columns.size; ++c) {
        if (is_plain) {
          std::memcpy(to + c * columns.to, from + c * columns.from, width_);
        } else {
          CopyElements(dtype_, from + c * columns.from, to + c * columns.to, width_ / element_);
        }
      }
    }
  }

  void TransposePlane(const char* from, char* to, Loop columns, Loop rows) const {
    // A thin plane gets long tiles, so that its few columns are not the inner loop.
    const int64_t tile_rows = columns.size < 4 ? kTile * kTile : kTile;
    for (int64_t r = 0; r < rows.size; r += tile_rows) {
      for (int64_t c = 0; c < columns.size; c += kTile) {
        TransposeTile(from + r * rows.from + c * columns.from, to + r * rows.to + c * columns.to,
                      {std::min(kTile, columns.size - c), columns.from, columns.to},
                      {std::min(tile_rows, rows.size - r), rows.from, rows.to});
      }
    }
  }

  void TransposeTile(const char* from, char* to, Loop columns, Loop rows) const {
    const int64_t square_columns = width_ == 4 ? columns.size & ~3 : 0;
    const int64_t square_rows = square_columns > 0 ? rows.size & ~3 : 0;
    for (int64_t r = 0; r < square_rows; r += 4) {
      for (int64_t c = 0; c < square_columns; c += 4) {
        TransposeSquare(from + r * 4 + c * columns.from, columns.from, to + r * rows.to + c * 4,
                        rows.to);
      }
    }
    if (square_columns > 0 && square_rows < rows.size) {
      CopyPlane(from + square_rows * rows.from, to + square_rows * rows.to,
                {square_columns, columns.from, columns.to},
                {rows.size - square_rows, rows.from, rows.to});
    }
    CopyPlane(from + square_columns * columns.from, to + square_columns * columns.to, rows,
              {columns.size - square_columns, columns.from, columns.to});
  }

  // A loop runs at least twice, and the elements of a tensor can be counted in 63 bits.
  static constexpr int kMaxDepth = 66;

  const DType dtype_;
  const int64_t element_;
  int64_t width_;  // Bytes that are contiguous on both sides, and so move as one.
  int depth_ = 0;
  bool empty_ = false;
  bool transposes_ = false;
  Loop loops_[kMaxDepth];
};

// A `kWidth` of zero stands for any width. Rows of a large table are seldom in the cache, so each
// is asked for well before it is copied.
template <int kWidth>
void GatherOfWidth(const char* from, const int64_t* picks, int64_t count, char* to,
                   int64_t width = kWidth) {
  constexpr int64_t kAhead = 16;
  if (kWidth != 0) width = kWidth;
  for (int64_t i = 0; i < count; ++i) {
    if (width >= 32 && i + kAhead < count) {
      __builtin_prefetch(from + picks[i + kAhead] * width);
      __builtin_prefetch(from + picks[i + kAhead] * width + std::min<int64_t>(width, 128) - 1);
    }
    std::memcpy(to + i * width, from + picks[i] * width, width);
  }
}

void GatherRun(DType dtype, int64_t width, const char* from, const int64_t* picks, int64_t count,
               char* to) {
  switch (IsPlain(dtype) ? width : 0) {
    case 1:
      return GatherOfWidth<1>(from, picks, count, to);
    case 4:
      return GatherOfWidth<4>(from, picks, count, to);
    case 8:
      return GatherOfWidth<8>(from, picks, count, to);
    case 16:
      return GatherOfWidth<16>(from, picks, count, to);
    case 32:
      return GatherOfWidth<32>(from, picks, count, to);
    case 64:
      return GatherOfWidth<64>(from, picks, count, to);
    case 0:
      for (int64_t i = 0; i < count; ++i) {
        CopyElements(dtype, from + picks[i] * width, to + i * width, width / SizeOf(dtype));
      }
      return;
    default:
      return GatherOfWidth<0>(from, picks, count, to, width);
  }
}

}  // namespace

StridedView::StridedView(DimSpan shape) : axes_(shape.size()) {
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    axes_[axis] = {shape[axis], stride};
    stride *= shape[axis];
  }
}

StridedView& StridedView::Slice(int axis, int64_t begin, int64_t size, int64_t step) {
  offset_ += begin * axes_[axis].stride;
  axes_[axis] = {size, axes_[axis].stride * (size > 1 ? step : 1)};
  return *this;
}

StridedView& StridedView::Broadcast(int axis, int64_t size) { return Slice(axis, 0, size, 0); }

StridedView& StridedView::Permute(DimSpan perm) {
  const auto old = axes_;
  for (size_t i = 0; i < perm.size(); ++i) axes_[i] = old[perm[i]];
  return *this;
}

bool StridedView::is_contiguous() const {
  int64_t stride = 1;
  for (auto axis = axes_.rbegin(); axis != axes_.rend(); ++axis) {
    if (axis->size != 1 && axis->stride != stride) return false;
    stride *= axis->size;
  }
  return true;
}

void CopyView(const Tensor& from, const StridedView& from_view, Tensor& to,
              const StridedView& to_view, ThreadPool& pool) {
  if (from.size() == 0 || to.size() == 0) return;
  CopyPlan plan(to.dtype());
  auto target = to_view.axes().rbegin();
  for (auto source = from_view.axes().rbegin(); source != from_view.axes().rend(); ++source) {
    if (source->size == 1) continue;
    while (target->size == 1) ++target;
    plan.AddOuterLoop(source->size, source->stride, target++->stride);
  }
  plan.Run(from, from_view.offset(), to, to_view.offset(), pool);
}

void CopyView(const Tensor& from, const StridedView& from_view, Tensor& to, ThreadPool& pool) {
  if (to.size() == 0) return;
  CopyPlan plan(to.dtype());
  int64_t stride = 1;
  for (auto axis = from_view.axes().rbegin(); axis != from_view.axes().rend(); ++axis) {
    plan.AddOuterLoop(axis->size, axis->stride, stride);
    stride *= axis->size;
  }
  plan.Run(from, from_view.offset(), to, 0, pool);
}

void FillView(const Tensor& value, Tensor& to, const StridedView& to_view, ThreadPool& pool) {
  if (to.size() == 0) return;
  CopyPlan plan(to.dtype());
  for (auto axis = to_view.axes().rbegin(); axis != to_view.axes().rend(); ++axis) {
    plan.AddOuterLoop(axis->size, 0, axis->stride);
  }
  plan.Run(value, 0, to, to_view.offset(), pool);
}

void FillWith(const Tensor& value, Tensor& to, ThreadPool& pool) {
  CopyRows(value, {0, 0}, to, {0, 1}, to.size(), 1, pool);
}

void FillWithZeros(Tensor& to) {
  if (IsPlain(to.dtype()) && to.size() > 0) std::memset(to.mutable_data(), 0, to.byte_size());
}

void CopyRows(const Tensor& from, RowRange from_rows, Tensor& to, RowRange to_rows, int64_t rows,
              int64_t length, ThreadPool& pool) {
  if (rows == 0) return;
  CopyPlan plan(to.dtype());
  plan.AddOuterLoop(length, 1, 1);
  plan.AddOuterLoop(rows, from_rows.stride, to_rows.stride);
  plan.Run(from, from_rows.offset, to, to_rows.offset, pool);
}

bool WidenIndices(absl::Span<const int32_t> indices, int64_t limit, int64_t* wide) {
  const auto bound = static_cast<uint32_t>(std::clamp<int64_t>(limit, 0, int64_t{1} << 31));
  uint32_t outside = 0;
  for (const int32_t index : indices) {
    outside |= static_cast<uint32_t>(index) >= bound;
    *wide++ = index;
  }
  return outside == 0;
}

void GatherRows(const Tensor& from, const GatherLayout& layout, absl::Span<const int64_t> picks,
                Tensor& to, ThreadPool& pool) {
  if (to.size() == 0) return;
  const int64_t width = layout.length * SizeOf(to.dtype());
  const int64_t batch_picks = static_cast<int64_t>(picks.size()) / layout.batches;
  const int64_t batch_outer = layout.outer / layout.batches;
  const auto gather = [&](int64_t begin, int64_t end) {
    for (int64_t outer = begin / batch_picks; begin < end; ++outer) {
      const int64_t first = begin - outer * batch_picks;
      const int64_t count = std::min(batch_picks - first, end - begin);
      GatherRun(to.dtype(), width, from.data() + outer * layout.rows * width,
                picks.data() + outer / batch_outer * batch_picks + first, count,
                to.mutable_data() + begin * width);
      begin += count;
    }
  };
  const int64_t total = layout.outer * batch_picks;
  if (total * width < kSerialBytes) return gather(0, total);
  pool.ParallelFor(total, 4 + static_cast<double>(width) * kCyclesPerByte, gather);
}

}  // namespace grapnel
