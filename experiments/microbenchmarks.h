// Small graphs of seeded random sizes, from which `calibrate` learns what each kernel costs.
#pragma once

#include "grappler/item.h"

namespace grapnel {

enum class BenchmarkFamily : uint8_t {
  kConvolutions,
  kDepthwise,
  kMatMuls,
  kMatrixVector,
  kAttention,
  kGradients,   // Of matmuls, convolutions, pooling and batch norms, on variables.
  kStreaming,   // Elementwise ops, reductions, updates, and moving data.
  kSmallOps,    // The same on a few elements, whose time is mostly overhead.
  kRecurrence,  // One loop, whose weights stay in cache.
  kLookups,     // Embeddings, in groups of one size, so that small ones stay in cache.
  kSmallMatMuls,
};

struct BenchmarkOptions {
  // Of other weights that each step reads, which push the blocks' out of the caches.
  int64_t evicting_bytes = 0;
  // A matrix that each step reads as well, if it is valid. It costs nothing to make or to pack
  // again, so it can be larger than any cache.
  Tensor flushing;
  // TensorFlow copies what it is fed, so the inputs are then variables. It also runs all blocks'
  // first ops before any second one, so each block then waits for the one before.
  bool is_for_tensorflow = false;
};

// Independent blocks of a few ops each. A block starts with a `Neg` of an input, so that the others
// find theirs freshly written, as inside a model.
StatusOr<GrapplerItem> MakeMicrobenchmark(BenchmarkFamily family, uint64_t seed,
                                          const BenchmarkOptions& options = {});

// For BenchmarkOptions::flushing.
Tensor MakeFlushingMatrix(int64_t bytes);

// Adds the same two vectors so many times. Each sum touches three vectors' bytes.
StatusOr<GrapplerItem> MakeAdditions(int64_t elements, int count);

// Ops on one element, each of which reads the one before. The last `targets` are run by name.
StatusOr<GrapplerItem> MakeScalarChain(int nodes, int targets);

// A millisecond or so of arithmetic on every thread, whose time shows how fast the machine is now.
StatusOr<GrapplerItem> MakeSpeedProbe();

// Each thread reads what the others have just written. A host may move a virtual machine's cores
// to where they share no cache, which this shows and arithmetic does not.
StatusOr<GrapplerItem> MakeHandoverProbe();

}  // namespace grapnel
