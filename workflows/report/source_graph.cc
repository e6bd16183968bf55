#include "workflows/report/source_graph.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "graph/interfaces/call.h"
#include "graph/interfaces/contraction.h"
#include "ops/standard_ops.h"

namespace grapnel {
namespace {

using Scopes = std::vector<absl::string_view>;

constexpr int kNone = -1;
// These bound the work on a name with very many slashes.
constexpr size_t kMostScopes = 64;
constexpr int kMostAddedScopes = 8;
// Traits of the ops that touch no element.
constexpr uint32_t kFree = kConstant | kPlaceholder | kVariable | kForwards | kView | kShapeQuery |
                           kControlFlow | kInternal;

// What several ops are together, with the number of matmuls or convolutions among them.
struct Composite {
  const char* op;
  int contractions;
};
constexpr Composite kComposites[] = {
    {"Attention", 2}, {"SeparableConv2D", 3}, {"LayerNorm", 0}, {"InstanceNorm", 0},
    {"Gelu", 0},      {"HardSwish", 0},       {"Swish", 0}};

Scopes ScopesOf(absl::string_view name) {
  return absl::StrSplit(name, absl::MaxSplits('/', kMostScopes));
}

// Whether it is `word`, perhaps with a number: "word_12".
bool IsNumbered(absl::string_view scope, absl::string_view word) {
  if (!absl::ConsumePrefix(&scope, word)) return false;
  absl::ConsumePrefix(&scope, "_");
  return std::ranges::all_of(scope, absl::ascii_isdigit);
}

bool IsCallScope(absl::string_view scope) {
  return IsNumbered(absl::StripPrefix(scope, "Stateful"), "PartitionedCall");
}

// Which of a loop's or a branch's functions.
bool IsRole(absl::string_view scope) {
  return scope == "body" || scope == "cond" || scope == "then" || scope == "else" ||
         IsNumbered(scope, "branch");
}

// Neither runtime lets a model use an op whose name starts so.
bool IsInternal(absl::string_view op) {
  return op.size() > 1 && op[0] == '_' && absl::ascii_isupper(op[1]);
}

// The op that a traced node ran, which may be one of TensorFlow's that has no spec here.
struct Kernel {
  explicit Kernel(absl::string_view traced) : is_internal(IsInternal(traced)) {
    const OpSpec* spec = StandardOps().Find(traced);
    is_free = spec && (spec->traits & kFree);
    contractions = spec && spec->As<Contraction>() ? 1 : 0;
    if (is_internal) {
      for (const char* word : {"_", "Mkl", "OneDnn", "Native", "Narrow", "Fused", "Padded"}) {
        absl::ConsumePrefix(&traced, word);
      }
      contractions = absl::StrContains(traced, "MatMul") || absl::StrContains(traced, "Conv") ||
                     traced == "Einsum";
    }
    op = std::string(traced);
    for (const Composite& composite : kComposites) {
      if (!is_internal || !absl::StartsWith(traced, composite.op)) continue;
      op = composite.op;
      contractions = composite.contractions;
      is_composite = true;
    }
  }

  std::string op;  // "MatMul" for _NativeMatMul and _MklNativeFusedMatMul.
  bool is_internal;
  bool is_free = false;
  bool is_composite = false;
  int contractions = 0;
};

bool IsLoopOrBranch(const Node& node) {
  return node.As<FunctionCall>() && !IsCall(node, FunctionCall::kOnce);
}

// From the least to the most that a value can depend on.
enum class Dependence : uint8_t { kConstants, kShapes, kWeights, kInputs };

std::vector<Dependence> DependencesOf(const Workload& workload) {
  std::vector<Dependence> dependences;
  for (const Workload::Op& op : workload.ops) {
    const Node& node = *op.node;
    const bool is_handle = !op.outputs.empty() && op.outputs[0].dtype == DType::kResource;
    const bool is_loop_variable =
        op.loop != Workload::kNoLoop && node.Has(kInternal | kControlFlow) && !is_handle;
    const bool has_effects = node.Has(kWritesState | kRandom | kBlocking | kInputPipeline);
    Dependence dependence = Dependence::kConstants;
    if (op.storage == Workload::Storage::kVariable) {
      dependence = Dependence::kWeights;
    } else if (op.storage == Workload::Storage::kFed || is_loop_variable || has_effects) {
      dependence = Dependence::kInputs;
    } else if (node.Has(kShapeQuery)) {
      dependence = Dependence::kShapes;
    } else {
      for (const Value input : op.inputs)
        dependence = std::max(dependence, dependences[input.node]);
    }
    dependences.push_back(dependence);
  }
  return dependences;
}

}  // namespace

// Shares out the original nodes among those of one trace.
class SourceGraph::Attribution {
 public:
  Attribution(const SourceGraph& source, const std::vector<NodeCost>& traced)
      : source_(source),
        ops_(source.workload_.ops),
        traced_(traced),
        dependences_(DependencesOf(source.workload_)),
        owners_(ops_.size(), kNone),
        survives_(ops_.size()),
        origins_(traced.size()) {}

  std::vector<Origin> Run() && {
    std::vector<int> rewritten;
    for (int node = 0; node < traced_.size(); ++node) {
      const Kernel& kernel = kernels_.emplace_back(traced_[node].op);
      const auto [anchor, is_exact] = FindAnchor(traced_[node].name);
      anchors_.push_back(anchor);
      is_exact_.push_back(is_exact);
      if (anchor == kNone) continue;
      const std::string& op = ops_[anchor].node->op;
      if (is_exact && (op == kernel.op || op == traced_[node].op)) {
        Assign(node, anchor, {anchor});
      } else if (!kernel.is_free && (is_exact || kernel.is_internal || kernel.contractions > 0)) {
        survives_[anchor] = true;
        rewritten.push_back(node);
      }
    }
    // Of the nodes that one rewrite adds, the later ones have the later names.
    std::ranges::sort(rewritten, std::greater(), [&](int node) { return traced_[node].name; });
    std::ranges::stable_sort(rewritten, {}, [&](int node) {
      return std::tuple(kernels_[node].contractions == 0, !is_exact_[node], anchors_[node]);
    });
    for (const int node : rewritten) {
      ClaimUpstream(node, /*looks_further=*/false);
      if (origins_[node].name.empty()) ClaimUpstream(node, /*looks_further=*/true);
    }
    ClaimHoisted();
    for (int node = 0; node < traced_.size(); ++node) {
      if (origins_[node].name.empty()) NameAddedNode(node);
    }
    return std::move(origins_);
  }

 private:
  // The original node of this name, or the one that a rewrite named this after: "node/Op".
  std::pair<int, bool> FindAnchor(const std::string& traced) const {
    const std::string whole = source_.WorkloadName(traced);
    absl::string_view name = whole;
    for (int added = 0; added <= kMostAddedScopes; ++added) {
      const auto found = source_.by_name_.find(name);
      // A call's name is in front of all that runs inside it.
      if (found != source_.by_name_.end() &&
          (added == 0 || !ops_[found->second].node->Has(kCallsFunction))) {
        return {found->second, added == 0};
      }
      name = name.substr(0, name.rfind('/'));
    }
    return {kNone, false};
  }

  bool IsContraction(int op) const { return ops_[op].node->As<Contraction>() != nullptr; }

  SourceNode Describe(int op) const {
    return {ops_[op].name, source_.LabelOf(ops_[op].name), Kernel(ops_[op].node->op).op};
  }

  // A fused node stands for its anchor and for the nodes before that one which the trace lacks.
  // Those that depend on no input were folded instead.
  bool MayBeFused(int op) const {
    const Node& node = *ops_[op].node;
    return dependences_[op] == Dependence::kInputs && !IsLoopOrBranch(node) &&
           !node.Has(kControlFlow | kWritesState);
  }

  // A rewrite that copies a layer names the copy after a later node. So a kernel that has found no
  // matmul or convolution `looks_further`, past the nodes that the trace has.
  void ClaimUpstream(int node, bool looks_further) {
    constexpr size_t kFurthest = 100;
    const Kernel& kernel = kernels_[node];
    int contractions = kernel.contractions;
    std::vector<int> reached = {anchors_[node]}, claimed;
    absl::flat_hash_set<int> seen;
    for (size_t next = 0; next < reached.size(); ++next) {
      const int op = reached[next];
      if (looks_further && (contractions == 0 || next == kFurthest)) break;
      if (owners_[op] == kNone && IsContraction(op) && contractions-- <= 0) continue;
      if (owners_[op] == kNone && ops_[op].work.kind != WorkKind::kNone) claimed.push_back(op);
      for (const Value input : ops_[op].inputs) {
        const int before = input.node;
        const bool is_view = ops_[before].work.kind == WorkKind::kNone;
        const bool is_missing = !survives_[before] && (owners_[before] == kNone || is_view);
        if ((is_missing || looks_further) && MayBeFused(before) && seen.insert(before).second)
          reached.push_back(before);
      }
    }
    if (claimed.empty()) return;
    std::ranges::sort(claimed);
    const int main = *std::ranges::max_element(claimed, {}, [&](int op) {
      const Work& work = ops_[op].work;
      // The depthwise layer is the one that every separable convolution has.
      return std::tuple(IsContraction(op), work.kind == WorkKind::kDepthwise,
                        ops_[op].node->op == kernel.op, work.flops);
    });
    if (kernel.contractions > 0 && !IsContraction(main)) return;
    Assign(node, main, claimed);
    origins_[node].is_composite = kernel.is_composite;
    if (kernel.is_composite) origins_[node].op = kernel.op;
  }

  // A version 1 loop has the name of its condition, which lies in that scope.
  std::string ScopeOfLoop(int loop) const {
    const std::string& name = source_.workload_.loops[loop].name;
    return source_.loops_and_branches_.contains(name) ? name : name.substr(0, name.rfind('/'));
  }

  // A matmul that was hoisted out of a loop is named after the loop.
  void ClaimHoisted() {
    std::vector<int> missing;
    for (int op = 0; op < ops_.size(); ++op) {
      if (owners_[op] == kNone && IsContraction(op) && ops_[op].loop != Workload::kNoLoop)
        missing.push_back(op);
    }
    for (int node = 0; node < traced_.size(); ++node) {
      if (!origins_[node].name.empty() || kernels_[node].contractions == 0) continue;
      const auto hoisted = std::ranges::find_if(missing, [&](int op) {
        return absl::StartsWith(traced_[node].name, Str(ScopeOfLoop(ops_[op].loop), "/"));
      });
      if (hoisted == missing.end()) continue;
      Assign(node, *hoisted, {*hoisted});
      Work& work = origins_[node].work;
      const double trips = ops_[*hoisted].runs;
      const double weight_bytes = std::min(work.k * work.n * sizeof(float), work.bytes_read);
      work.bytes_read = weight_bytes + (work.bytes_read - weight_bytes) * trips;
      for (double* count : {&work.flops, &work.m, &work.bytes_written}) *count *= trips;
      missing.erase(hoisted);
    }
  }

  // `parts` are in order, and `main` is among them.
  void Assign(int node, int main, const std::vector<int>& parts) {
    Origin& origin = origins_[node] = {Describe(main)};
    origin.reads_only_weights = dependences_[parts.back()] == Dependence::kWeights;
    origin.reads_only_shapes = dependences_[parts.back()] == Dependence::kShapes;
    origin.work = ops_[main].work;
    origin.work.flops = origin.work.bytes_read = 0;
    origin.work.bytes_written = ops_[parts.back()].work.bytes_written;
    for (const int part : parts) owners_[part] = node;
    for (const int part : parts) {
      if (part != main) origin.fused.push_back(Describe(part));
      // What one part hands to another stays in registers or in the cache.
      double from_outside = 0;
      for (const Value input : ops_[part].inputs) {
        if (owners_[source_.workload_.buffer(input).node] == node) continue;
        from_outside += source_.workload_.port(input).bytes();
      }
      origin.work.flops += ops_[part].work.flops;
      origin.work.bytes_read += std::min(from_outside, ops_[part].work.bytes_read);
    }
  }

  void NameAddedNode(int node) {
    const int anchor = anchors_[node];
    Origin& origin = origins_[node];
    if (anchor == kNone) {
      origin = {{traced_[node].name, source_.LabelOf(source_.WorkloadName(traced_[node].name))}};
    } else if (owners_[anchor] != kNone) {
      origin = {{origins_[owners_[anchor]].name, origins_[owners_[anchor]].label}};
    } else if (ops_[anchor].node->op == kernels_[node].op) {
      return Assign(node, anchor, {anchor});
    } else {
      origin = {Describe(anchor)};
    }
    origin.op = kernels_[node].op;
    origin.is_added = !ops_.empty();
    if (kernels_[node].contractions == 0 || !origin.is_added) return;
    // It is a part of some layer, and the node that it is named after would mislead.
    const auto named = source_.by_name_.find(origin.name);
    if (named != source_.by_name_.end() && IsContraction(named->second)) return;
    origin.label = Str(origin.label.substr(0, origin.label.rfind('/') + 1), origin.op);
  }

  const SourceGraph& source_;
  const std::vector<Workload::Op>& ops_;
  const std::vector<NodeCost>& traced_;
  // By original node.
  const std::vector<Dependence> dependences_;
  std::vector<int> owners_;
  std::vector<bool> survives_;
  // By traced node.
  std::vector<Kernel> kernels_;
  std::vector<int> anchors_;
  std::vector<bool> is_exact_;  // It has its anchor's very name.
  std::vector<Origin> origins_;
};

SourceGraph::SourceGraph(Workload workload) : workload_(std::move(workload)) {
  for (int i = 0; i < workload_.ops.size(); ++i) {
    const Workload::Op& op = workload_.ops[i];
    // A loop's body comes after its condition, and wins where they share a name.
    by_name_[op.name] = i;
    if (IsLoopOrBranch(*op.node)) loops_and_branches_.insert(op.name);
  }
}

std::string SourceGraph::WorkloadName(const std::string& traced) const {
  if (loops_and_branches_.empty() || by_name_.contains(traced)) return traced;
  const Scopes scopes = ScopesOf(traced);
  std::string name(scopes[0]);
  for (size_t i = 1; i < scopes.size(); ++i) {
    if (i + 1 < scopes.size() && IsRole(scopes[i]) && loops_and_branches_.contains(name)) {
      ++i;
      if (i + 1 < scopes.size() && IsNumbered(scopes[i], "_")) ++i;
    }
    name += Str("/", scopes[i]);
  }
  return name;
}

std::string SourceGraph::LabelOf(absl::string_view name) const {
  const Scopes scopes = ScopesOf(name);
  Scopes kept;
  for (size_t i = 0; i < scopes.size(); ++i) {
    const bool is_last = i + 1 == scopes.size();
    if (IsCallScope(scopes[i]) && (!is_last || !kept.empty())) continue;
    if (IsInternal(scopes[i]) && !kept.empty() && StandardOps().Find(scopes[i])) continue;
    kept.push_back(scopes[i]);
    const absl::string_view path(name.data(), scopes[i].data() + scopes[i].size() - name.data());
    // TensorFlow's own inlining, as in a frozen graph, writes "loop/body/_1/x".
    const bool is_lowered =
        i + 3 < scopes.size() && IsRole(scopes[i + 1]) && IsNumbered(scopes[i + 2], "_");
    if (is_lowered) i += 2;
    if (is_last || !(is_lowered || loops_and_branches_.contains(path))) continue;
    // The nodes of a loop's body repeat the end of the loop's name.
    for (size_t repeated = std::min(kept.size(), scopes.size() - i - 2); repeated > 0; --repeated) {
      if (!std::equal(kept.end() - repeated, kept.end(), scopes.begin() + i + 1)) continue;
      i += repeated;
      break;
    }
  }
  // What is left of a signature's call only hands its results over.
  return kept.size() == 1 && IsCallScope(kept[0]) ? "(outputs)" : absl::StrJoin(kept, "/");
}

std::vector<Origin> SourceGraph::OriginsOf(const std::vector<NodeCost>& traced) const {
  return Attribution(*this, traced).Run();
}

}  // namespace grapnel
