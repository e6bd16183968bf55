// Kernels that reorder, repeat or pad a tensor's elements.
#include <algorithm>

#include "base/dispatch.h"
#include "base/numeric_types.h"
#include "kernels/compute/copy/combine.h"
#include "kernels/cpu/array/array_support.h"
#include "kernels/cpu/bound_kernel.h"
#include "ops/array/array_geometry.h"

namespace grapnel {
namespace {

Status Transpose(KernelContext& context) {
  const Tensor& input = context.input(0);
  GN_ASSIGN_OR_RETURN(Dims perm, IntVectorInput(context, 1));
  GN_ASSIGN_OR_RETURN(perm, ResolvePermutation(std::move(perm), input.rank()));
  return SetOutputToView(context, 0, input, StridedView(input.shape()).Permute(perm),
                         PermutedDims(input.shape(), perm));
}

Status ConjugateTranspose(KernelContext& context) {
  GN_RETURN_IF_ERROR(Transpose(context));
  Tensor& output = context.output(0);
  if (!IsComplex(output.dtype())) return OkStatus();
  if (!output.is_unique()) {
    GN_ASSIGN_OR_RETURN(output, output.Clone(context.allocator()));
  }
  return Dispatch<Complex64, Complex128>(output.dtype(), [&]<typename T>() {
    for (T& value : absl::MakeSpan(output.mutable_data<T>(), output.size())) value = conj(value);
    return OkStatus();
  });
}

Status Tile(KernelContext& context) {
  const Tensor& input = context.input(0);
  GN_ASSIGN_OR_RETURN(const Dims multiples, IntVectorInput(context, 1));
  GN_REQUIRE(std::all_of(multiples.begin(), multiples.end(), IsKnown), "multiples ", multiples,
             " must not be negative");
  GN_ASSIGN_OR_RETURN(const Dims shape, TiledDims(input.shape(), multiples));
  if (NumElements(shape) <= 0) return context.AllocateOutput(0, shape);
  // Each axis is preceded by one that repeats it.
  absl::InlinedVector<int64_t, 8> spread(2 * input.rank(), 1);
  for (int axis = 0; axis < input.rank(); ++axis) spread[2 * axis + 1] = input.dim(axis);
  StridedView view(spread);
  for (int axis = 0; axis < input.rank(); ++axis) view.Broadcast(2 * axis, multiples[axis]);
  return SetOutputToView(context, 0, input, view, shape);
}

Status BroadcastTo(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const Dims shape, IntVectorInput(context, 1));
  GN_ASSIGN_OR_RETURN(const StridedView view, BroadcastView(context.input(0).shape(), shape));
  return SetOutputToView(context, 0, context.input(0), view, shape);
}

// The part of a padded tensor that is inside the paddings along its first `axes` axes.
StridedView Interior(const Tensor& padded, const Tensor& paddings, int axes) {
  StridedView view(padded.shape());
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t before = paddings.IntAt(2 * axis);
    view.Slice(axis, before, padded.dim(axis) - before - paddings.IntAt(2 * axis + 1));
  }
  return view;
}

// One side's padding along one axis. It spans the interior of earlier axes and all of later ones.
struct Margin {
  int axis;
  int64_t begin;
  int64_t size;
  int64_t mirror;  // The element that SYMMETRIC padding copies to `begin`.
  int64_t inward;  // The direction of the interior.
};

// Visits the margins from the last axis to the first, so that each finds later ones complete.
Status ForEachMargin(const Tensor& padded, const Tensor& paddings,
                     absl::FunctionRef<Status(const Margin&, const StridedView& slab)> visit) {
  for (int axis = padded.rank() - 1; axis >= 0; --axis) {
    const int64_t before = paddings.IntAt(2 * axis), after = paddings.IntAt(2 * axis + 1);
    if (before == 0 && after == 0) continue;
    const StridedView slab = Interior(padded, paddings, axis);
    const int64_t end = padded.dim(axis) - after;
    GN_RETURN_IF_ERROR(visit({axis, 0, before, 2 * before - 1, 1}, slab));
    GN_RETURN_IF_ERROR(visit({axis, end, after, end - 1, -1}, slab));
  }
  return OkStatus();
}

// Allocates output 0, and copies input 0 to its interior.
Status StartPadding(KernelContext& context) {
  const Tensor &input = context.input(0), &paddings = context.input(1);
  GN_ASSIGN_OR_RETURN(const Dims shape, PaddedDims(input.shape(), paddings));
  Tensor& output = context.output(0);
  if (shape == input.shape()) {
    output = input;
    return OkStatus();
  }
  GN_RETURN_IF_ERROR(context.AllocateOutput(0, shape));
  CopyView(input, StridedView(input.shape()), output, Interior(output, paddings, input.rank()),
           context.pool());
  return OkStatus();
}

Status Pad(KernelContext& context) {
  Tensor value;
  if (context.num_inputs() == 3) {
    value = context.input(2);
    GN_REQUIRE(value.rank() == 0, "the padding value must be a scalar, not ", value.ToString());
  } else {
    GN_ASSIGN_OR_RETURN(value, context.Scratch(context.output_type(0), {}));
    FillWithZeros(value);
  }
  GN_RETURN_IF_ERROR(StartPadding(context));
  Tensor& output = context.output(0);
  return ForEachMargin(output, context.input(1), [&](const Margin& margin, StridedView slab) {
    FillView(value, output, slab.Slice(margin.axis, margin.begin, margin.size), context.pool());
    return OkStatus();
  });
}

// The mode's inset, having checked that a tensor of shape `interior` can mirror the paddings.
StatusOr<int> CheckMirror(const KernelContext& context, DimSpan interior) {
  GN_ASSIGN_OR_RETURN(const int inset, MirrorInset(context.node().attrs));
  const Tensor& paddings = context.input(1);
  for (int64_t i = 0; i < paddings.size(); ++i) {
    GN_REQUIRE(paddings.IntAt(i) <= std::max<int64_t>(interior[i / 2] - inset, 0), "padding ",
               paddings.IntAt(i), " is too large to mirror a dimension of ", interior[i / 2]);
  }
  return inset;
}

Status MirrorPad(KernelContext& context) {
  GN_RETURN_IF_ERROR(StartPadding(context));
  GN_ASSIGN_OR_RETURN(const int inset, CheckMirror(context, context.input(0).shape()));
  Tensor& output = context.output(0);
  return ForEachMargin(output, context.input(1), [&](const Margin& margin, StridedView slab) {
    StridedView source = slab;
    source.Slice(margin.axis, margin.mirror + inset * margin.inward, margin.size, -1);
    CopyView(output, source, output, slab.Slice(margin.axis, margin.begin, margin.size),
             context.pool());
    return OkStatus();
  });
}

Status MirrorPadGrad(KernelContext& context) {
  GN_RETURN_IF_ERROR(AllocateEveryOutput(context));
  const Tensor& input = context.input(0);
  Tensor& output = context.output(0);
  GN_ASSIGN_OR_RETURN(const int inset, CheckMirror(context, output.shape()));
  FillWithZeros(output);
  const Dims paddings = context.input(1).ToInts();
  const auto source_of = [&](int64_t padded) {
    int64_t place = 0;
    int64_t stride = 1;
    for (int axis = input.rank() - 1; axis >= 0; --axis) {
      const int64_t size = output.dim(axis);
      const int64_t i = padded % input.dim(axis) - paddings[2 * axis];
      place += stride * (i < 0 ? inset - 1 - i : i >= size ? 2 * size - 1 - inset - i : i);
      padded /= input.dim(axis);
      stride *= size;
    }
    return place;
  };
  GN_ASSIGN_OR_RETURN(const Combiner add, Combiner::For(Combination::kAdd, input.dtype()));
  if (input.size() == 0) return OkStatus();
  // What lies past the last padded axis moves as one block, and so does that axis's interior.
  int last = input.rank() - 1;
  int64_t block = 1;
  while (last >= 0 && input.dim(last) == output.dim(last)) block *= input.dim(last--);
  for (int64_t i = 0, run = 0; i < input.size(); i += run) {
    const bool is_interior = last >= 0 && i / block % input.dim(last) == paddings[2 * last];
    run = is_interior ? block * output.dim(last) : block;
    add(input, i, output, source_of(i), run);
  }
  return OkStatus();
}

Status ReverseAxes(KernelContext& context, DimSpan axes) {
  const Tensor& input = context.input(0);
  StridedView view(input.shape());
  Dims seen(input.rank(), 0);
  for (const int64_t given : axes) {
    GN_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, input.rank()));
    GN_REQUIRE(seen[axis]++ == 0, "axes ", axes, " repeat axis ", axis);
    view.Slice(axis, input.dim(axis) - 1, input.dim(axis), -1);
  }
  return SetOutputToView(context, 0, input, view, input.shape());
}

Status Reverse(KernelContext& context) {
  const Tensor& flags = context.input(1);
  GN_REQUIRE(flags.rank() == 1 && flags.size() == context.input(0).rank(), "dims of shape ",
             flags.shape(), " do not suit shape ", context.input(0).shape());
  Dims axes;
  for (int axis = 0; axis < flags.size(); ++axis) {
    if (flags.data<bool>()[axis]) axes.push_back(axis);
  }
  return ReverseAxes(context, axes);
}

Status ReverseV2(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const Dims axes, IntVectorInput(context, 1));
  return ReverseAxes(context, context.input(0).rank() == 0 ? DimSpan() : DimSpan(axes));
}

Status ReverseSequence(KernelContext& context) {
  GN_RETURN_IF_ERROR(AllocateEveryOutput(context));
  const Tensor& input = context.input(0);
  const int batch_axis = static_cast<int>(context.attr("batch_dim").integer());
  const int axis = static_cast<int>(context.attr("seq_dim").integer());
  GN_ASSIGN_OR_RETURN(const Tensor lengths, IndexInput(context, 1, AddDims(input.dim(axis), 1)));
  for (int64_t batch = 0; batch < lengths.size(); ++batch) {
    const int64_t length = lengths.IntAt(batch);
    StridedView head(input.shape());
    head.Slice(batch_axis, batch, 1);
    StridedView tail = head;
    StridedView reversed = head;
    tail.Slice(axis, length, input.dim(axis) - length);
    CopyView(input, reversed.Slice(axis, length - 1, length, -1), context.output(0),
             head.Slice(axis, 0, length), context.pool());
    CopyView(input, tail, context.output(0), tail, context.pool());
  }
  return OkStatus();
}

// An axis, and how many of its last elements move to its start.
struct Turn {
  int axis;
  int64_t wrapped;
};

void CopyTurned(const Tensor& from, const StridedView& from_view, Tensor& to,
                const StridedView& to_view, absl::Span<const Turn> turns, ThreadPool& pool) {
  if (turns.empty()) return CopyView(from, from_view, to, to_view, pool);
  const auto [axis, wrapped] = turns.front();
  const auto copy = [&, axis = axis](int64_t source, int64_t target, int64_t size) {
    CopyTurned(from, StridedView(from_view).Slice(axis, source, size), to,
               StridedView(to_view).Slice(axis, target, size), turns.subspan(1), pool);
  };
  copy(0, wrapped, from.dim(axis) - wrapped);
  copy(from.dim(axis) - wrapped, 0, wrapped);
}

Status Roll(KernelContext& context) {
  const Tensor &shifts = context.input(1), &axes = context.input(2);
  GN_REQUIRE(context.input(0).rank() > 0, "cannot roll a scalar");
  GN_REQUIRE(shifts.rank() <= 1 && shifts.shape() == axes.shape(), "shift of shape ",
             shifts.shape(), " and axis of shape ", axes.shape(), " must be equal vectors");
  const Tensor& input = context.input(0);
  Dims totals(input.rank(), 0);
  for (int64_t i = 0; i < axes.size(); ++i) {
    GN_ASSIGN_OR_RETURN(const int axis, ResolveAxis(axes.IntAt(i), input.rank()));
    if (input.size() == 0) continue;
    const int64_t size = input.dim(axis);
    totals[axis] = (totals[axis] + shifts.IntAt(i) % size + size) % size;
  }
  std::vector<Turn> turns;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (totals[axis] != 0) turns.push_back({axis, totals[axis]});
  }
  // Each axis of a pass doubles the number of its pieces.
  constexpr size_t kAxesInAPass = 3;
  Tensor& output = context.output(0) = input;
  const StridedView whole(input.shape());
  for (size_t first = 0; first < turns.size(); first += kAxesInAPass) {
    const Tensor source = output;
    GN_RETURN_IF_ERROR(context.AllocateOutput(0, source.shape()));
    CopyTurned(source, whole, output, whole, absl::MakeSpan(turns).subspan(first, kAxesInAPass),
               context.pool());
  }
  return OkStatus();
}

// SpaceToDepth and DepthToSpace.
Status MoveDepth(KernelContext& context, bool to_depth) {
  GN_RETURN_IF_ERROR(AllocateEveryOutput(context));
  const Tensor& input = context.input(0);
  Tensor& output = context.output(0);
  if (output.size() == 0) return OkStatus();
  const int64_t block = context.attr("block_size").integer();
  const Shape& deep = (to_depth ? output : input).shape();
  const int64_t area = block * block;
  // The flat tensor's elements, in the order of the deep one.
  const StridedView flat =
      context.attr("data_format").string() == "NHWC"
          ? StridedView({deep[0], deep[1], block, deep[2], block, deep[3] / area})
                .Permute({0, 1, 3, 2, 4, 5})
          : StridedView({deep[0], deep[1] / area, deep[2], block, deep[3], block})
                .Permute({0, 3, 5, 1, 2, 4});
  if (to_depth) {
    CopyView(input, flat, output, context.pool());
    return OkStatus();
  }
  absl::InlinedVector<int64_t, 6> sizes;
  for (const StridedView::Axis& axis : flat.axes()) sizes.push_back(axis.size);
  CopyView(input, StridedView(sizes), output, flat, context.pool());
  return OkStatus();
}

int64_t DivideUp(int64_t a, int64_t b) { return a <= 0 ? 0 : (a - 1) / b + 1; }

// SpaceToBatch, BatchToSpace and their ND forms: one strided copy for each place in a block.
Status MoveBatch(KernelContext& context, bool to_batch) {
  GN_RETURN_IF_ERROR(AllocateEveryOutput(context));
  const Tensor& input = context.input(0);
  Tensor& output = context.output(0);
  if (output.size() == 0) return OkStatus();
  const Dims blocks = context.num_inputs() == 3 ? context.input(1).ToInts()
                                                : Dims(2, context.attr("block_size").integer());
  const Tensor& margins = context.input(context.num_inputs() - 1);
  const Shape& space = (to_batch ? input : output).shape();
  const Shape& batch = (to_batch ? output : input).shape();
  if (to_batch && input.size() != output.size()) FillWithZeros(output);
  for (int64_t place = 0; place < batch[0] / space[0]; ++place) {
    StridedView space_view(space);
    StridedView batch_view(batch);
    batch_view.Slice(0, place * space[0], space[0]);
    int64_t rest = place;
    for (int axis = static_cast<int>(blocks.size()); axis > 0; --axis) {
      const int64_t block = blocks[axis - 1];
      // Element i of this batch lies at i * block - shift in space.
      const int64_t shift = margins.IntAt(2 * (axis - 1)) - rest % block;
      const int64_t first = DivideUp(shift, block);
      const int64_t count = DivideUp(space[axis] + shift, block) - first;
      space_view.Slice(axis, first * block - shift, count, block);
      batch_view.Slice(axis, first, count);
      rest /= block;
    }
    CopyView(input, to_batch ? space_view : batch_view, output, to_batch ? batch_view : space_view,
             context.pool());
  }
  return OkStatus();
}

}  // namespace

void RegisterRearrangeKernels(KernelRegistry& kernels) {
  kernels.Add("Transpose", Transpose);
  kernels.Add("ConjugateTranspose", ConjugateTranspose);
  kernels.Add("Tile", Tile);
  kernels.Add("BroadcastTo", BroadcastTo);
  for (const char* op : {"Pad", "PadV2"}) kernels.Add(op, Pad);
  kernels.Add("MirrorPad", MirrorPad);
  kernels.Add("MirrorPadGrad", MirrorPadGrad, kHalvesAsFloat);
  kernels.Add("Reverse", Reverse);
  kernels.Add("ReverseV2", ReverseV2);
  kernels.Add("ReverseSequence", ReverseSequence);
  kernels.Add("Roll", Roll);
  kernels.Add("SpaceToDepth", Bound<MoveDepth, /*to_depth=*/true>);
  kernels.Add("DepthToSpace", Bound<MoveDepth, /*to_depth=*/false>);
  for (const char* form : {"", "ND"}) {
    kernels.Add(Str("SpaceToBatch", form), Bound<MoveBatch, /*to_batch=*/true>);
    kernels.Add(Str("BatchToSpace", form), Bound<MoveBatch, /*to_batch=*/false>);
  }
}

}  // namespace grapnel
