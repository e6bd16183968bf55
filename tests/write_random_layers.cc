// write_random_layers FOLDER FIRST_SEED COUNT
//
// Writes a folder for each seed, for tests/e2e/stock_random_test.py: original.pb, written.pb, an
// .npy file for each feed, fetches.txt and graph.txt.
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "formats/graph_def.h"
#include "formats/npy.h"
#include "proto/graph.pb.h"
#include "tests/expect.h"
#include "tests/random_layers.h"

namespace grapnel {
namespace {

std::string Serialized(const Module& module) {
  proto::GraphDef graph_def;
  Must(ExportGraphDef(module, graph_def));
  return graph_def.SerializeAsString();
}

void Write(uint64_t seed, const std::filesystem::path& folder) {
  const RandomLayers layers = OptimizeRandomLayers(seed, Target::kPortable);
  std::filesystem::create_directories(folder);
  std::ofstream(folder / "original.pb") << Serialized(layers.original.module);
  std::ofstream(folder / "written.pb") << Serialized(layers.optimized.module);
  std::ofstream(folder / "fetches.txt") << absl::StrJoin(layers.original.fetches, "\n");
  std::ofstream(folder / "graph.txt") << layers.text;
  for (const Feed& feed : layers.original.feeds) {
    Must(WriteNpy(folder / (feed.name + ".npy"), feed.value));
  }
}

}  // namespace
}  // namespace grapnel

int main(int argc, char** argv) {
  uint64_t first = 0, count = 0;
  if (argc != 4 || !absl::SimpleAtoi(argv[2], &first) || !absl::SimpleAtoi(argv[3], &count)) {
    std::fputs("usage: write_random_layers FOLDER FIRST_SEED COUNT\n", stderr);
    return 2;
  }
  for (uint64_t seed = first; seed < first + count; ++seed) {
    grapnel::Write(seed, std::filesystem::path(argv[1]) / std::to_string(seed));
  }
  return 0;
}
