#include "costs/machine.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/dtype.h"
#include "costs/op_cost.h"
#include "formats/files.h"
#include "formats/messages.h"
#include "proto/device.pb.h"

namespace grapnel {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using proto::DeviceProfile;

struct CatalogFile {
  absl::string_view name;
  absl::string_view text;
};

constexpr CatalogFile kCatalog[] = {
#include "costs/catalog.inc"
};

// Within these, no time or size that the simulator computes can overflow.
constexpr double kSmallestFigure = 1e-9;
constexpr double kLargestFigure = 1e12;
constexpr int kLargestTile = 4096;

// Every double, at any depth, is 0 or a positive figure of a sane size; no integer is negative.
Status CheckFigures(const Message& message) {
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const int count = field->is_repeated() ? reflection.FieldSize(message, field) : 1;
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
      for (int i = 0; i < count; ++i) {
        const Message& part = field->is_repeated()
                                  ? reflection.GetRepeatedMessage(message, field, i)
                                  : reflection.GetMessage(message, field);
        GN_RETURN_IF_ERROR(WithContext(CheckFigures(part), field->name()));
      }
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE) {
      for (int i = 0; i < count; ++i) {
        const double value = field->is_repeated() ? reflection.GetRepeatedDouble(message, field, i)
                                                  : reflection.GetDouble(message, field);
        GN_REQUIRE(value >= kSmallestFigure && value <= kLargestFigure, field->name(), " is ",
                   value, "; it must lie between ", kSmallestFigure, " and ", kLargestFigure);
      }
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_INT32 && !field->is_repeated()) {
      const int32_t value = reflection.GetInt32(message, field);
      GN_REQUIRE(value >= 0, field->name(), " is ", value, "; it cannot be negative");
    }
  }
  return OkStatus();
}

Status CheckVersion(int version) {
  GN_REQUIRE(version == kProfileVersion, "version is ", version,
             "; write 'version: ", kProfileVersion, "', the one that this build reads");
  return OkStatus();
}

Status CheckMath(const std::string& math) {
  const std::optional<DType> dtype = ParseDType(math);
  GN_REQUIRE(math == kTf32 || (dtype && NameOf(*dtype) == math), "math '", math,
             "' is neither tf32 nor a dtype such as float32, float16, bfloat16 or int8");
  return OkStatus();
}

Status CheckKernelModel(const proto::KernelModel& model) {
  const std::vector<std::string> kinds = WorkKindNames();
  for (const std::string& kind : model.kinds()) {
    GN_REQUIRE(std::count(kinds.begin(), kinds.end(), kind), "there is no kind '", kind,
               "'; the kinds are ", absl::StrJoin(kinds, ", "));
  }
  for (const std::string& math : model.maths()) GN_RETURN_IF_ERROR(CheckMath(math));
  GN_REQUIRE(model.min_tile() <= model.max_tile() && model.max_tile() <= kLargestTile &&
                 (model.min_tile() > 0) == (model.max_tile() > 0),
             "tiles of ", model.min_tile(), " to ", model.max_tile(), " are no range within 1 to ",
             kLargestTile);
  for (const proto::KernelModel::Correction& correction : model.corrections()) {
    const auto is_finite = [](float value) { return std::isfinite(value); };
    GN_REQUIRE(correction.at_size() == kNumKernelFeatures && is_finite(correction.weight()) &&
                   std::all_of(correction.at().begin(), correction.at().end(), is_finite),
               "a correction needs a finite weight and ", kNumKernelFeatures, " finite numbers");
  }
  return OkStatus();
}

Status CheckProfile(const DeviceProfile& profile) {
  GN_RETURN_IF_ERROR(CheckFigures(profile));
  const auto require = [](bool is_set, absl::string_view field) {
    return is_set ? OkStatus() : InvalidArgument("the device needs ", field);
  };
  GN_RETURN_IF_ERROR(require(profile.cores() > 0, "cores"));
  GN_RETURN_IF_ERROR(require(profile.clock_ghz() > 0, "clock_ghz"));
  const auto is_whole = [](const DeviceProfile::MemoryLevel& level) {
    return level.mebibytes() > 0 && level.gigabytes_per_second() > 0;
  };
  GN_RETURN_IF_ERROR(
      require(is_whole(profile.memory()), "memory { mebibytes, gigabytes_per_second }"));
  double smaller = 0;
  for (const DeviceProfile::MemoryLevel& cache : profile.caches()) {
    GN_RETURN_IF_ERROR(require(is_whole(cache) && cache.mebibytes() > smaller,
                               "caches { mebibytes, gigabytes_per_second }, smallest first"));
    smaller = cache.mebibytes();
  }
  bool has_float = false;
  for (const DeviceProfile::Arithmetic& rates : profile.arithmetic()) {
    GN_RETURN_IF_ERROR(WithContext(CheckMath(rates.math()), "arithmetic"));
    has_float |= rates.math() == "float32" && rates.vector_gflops() > 0;
  }
  GN_RETURN_IF_ERROR(require(has_float, "arithmetic { math: \"float32\" vector_gflops }"));
  GN_RETURN_IF_ERROR(require(
      profile.type() == DeviceProfile::CPU || profile.host_link().gigabytes_per_second() > 0,
      "host_link { gigabytes_per_second }"));
  GN_RETURN_IF_ERROR(
      require(!profile.has_peer_link() || profile.peer_link().gigabytes_per_second() > 0,
              "peer_link { gigabytes_per_second }"));
  GN_REQUIRE(DeviceProfile::Type_IsValid(profile.type()), "type must be CPU, GPU or TPU");
  for (const proto::KernelModel& model : profile.kernels()) {
    GN_RETURN_IF_ERROR(WithContext(CheckKernelModel(model), "kernels"));
  }
  return OkStatus();
}

LinkSpeed SpeedOf(const proto::Link& link) {
  return {link.gigabytes_per_second(), link.latency_us()};
}

StatusOr<Machine> MachineOf(const proto::ClusterProfile& cluster) {
  GN_RETURN_IF_ERROR(CheckVersion(cluster.version()));
  GN_RETURN_IF_ERROR(CheckFigures(cluster));
  Machine machine;
  for (const proto::ClusterProfile::Member& member : cluster.devices()) {
    GN_REQUIRE(member.catalog().empty() == member.has_profile(),
               "each of `devices` needs either `catalog` or `profile`");
    GN_ASSIGN_OR_RETURN(DeviceProfile profile,
                        member.has_profile() ? member.profile() : CatalogProfile(member.catalog()));
    GN_RETURN_IF_ERROR(machine.AddDevices(std::move(profile), std::max(member.count(), 1)));
  }
  for (const proto::ClusterProfile::Bus& bus : cluster.buses()) {
    for (int device : bus.devices()) {
      GN_REQUIRE(device >= 0 && device < machine.devices.size(), "a bus joins device ", device,
                 ", but there are ", machine.devices.size());
    }
    GN_REQUIRE(bus.link().gigabytes_per_second() > 0, "a bus needs link { gigabytes_per_second }");
    machine.buses.push_back({{bus.devices().begin(), bus.devices().end()}, SpeedOf(bus.link())});
  }
  machine.name = cluster.name().empty() ? "cluster" : cluster.name();
  return machine;
}

bool DescribesCluster(absl::string_view text) {
  proto::ClusterProfile cluster;
  ParseMessage(text, cluster, {.skip_unknown_fields = true}).IgnoreError();
  return cluster.devices_size() > 0;
}

}  // namespace

bool Machine::Device::is_host() const { return profile->type() == DeviceProfile::CPU; }

double Machine::Device::memory_bytes() const { return profile->memory().mebibytes() * kMebibyte; }

LinkSpeed Machine::Device::host_link() const {
  return is_host() ? LinkSpeed{profile->memory().gigabytes_per_second()}
                   : SpeedOf(profile->host_link());
}

LinkSpeed Machine::Device::peer_link() const {
  return profile->has_peer_link() ? SpeedOf(profile->peer_link()) : host_link();
}

StatusOr<Machine> Machine::Load(const std::string& spec) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(spec, absl::MaxSplits('x', 1));
  int count = 1;
  const bool has_count = !parts.second.empty() && absl::SimpleAtoi(parts.first, &count);
  const StatusOr<DeviceProfile> profile = CatalogProfile(has_count ? parts.second : spec);
  if (!profile.ok() && (PathExists(spec) || spec.find_first_of("/.") != std::string::npos)) {
    GN_ASSIGN_OR_RETURN(const std::string text, ReadFile(spec));
    StatusOr<Machine> machine = Parse(text);
    GN_RETURN_IF_ERROR(WithContext(machine.status(), spec));
    return machine;
  }
  GN_RETURN_IF_ERROR(profile.status());
  Machine machine{spec};
  GN_RETURN_IF_ERROR(machine.AddDevices(*profile, has_count ? count : 1));
  return machine;
}

StatusOr<Machine> Machine::Parse(absl::string_view text) {
  if (DescribesCluster(text)) {
    proto::ClusterProfile cluster;
    GN_RETURN_IF_ERROR(ParseMessage(text, cluster));
    return MachineOf(cluster);
  }
  DeviceProfile profile;
  GN_RETURN_IF_ERROR(ParseMessage(text, profile));
  GN_RETURN_IF_ERROR(CheckVersion(profile.version()));
  Machine machine{profile.name().empty() ? "device" : profile.name()};
  GN_RETURN_IF_ERROR(machine.AddDevices(std::move(profile)));
  return machine;
}

Status Machine::AddDevices(DeviceProfile profile, int count) {
  GN_REQUIRE(count > 0 && devices.size() + count <= kMaxDevices, "a machine has 1 to ", kMaxDevices,
             " devices, not ", static_cast<int64_t>(devices.size()) + count);
  GN_RETURN_IF_ERROR(CheckProfile(profile));
  for (std::string like = profile.kernels_like(); !like.empty();) {
    const StatusOr<DeviceProfile> other = CatalogProfile(like);
    GN_RETURN_IF_ERROR(WithContext(other.status(), "kernels_like"));
    profile.mutable_kernels()->MergeFrom(other->kernels());
    if (profile.host_copy_gigabytes_per_second() == 0)
      profile.set_host_copy_gigabytes_per_second(other->host_copy_gigabytes_per_second());
    like = other->kernels_like();
  }
  const auto shared = std::make_shared<const DeviceProfile>(std::move(profile));
  const auto first = std::count_if(devices.begin(), devices.end(), [&](const Device& device) {
    return device.profile->type() == shared->type();
  });
  for (int i = 0; i < count; ++i) {
    devices.push_back(
        {Str("/device:", DeviceProfile::Type_Name(shared->type()), ":", first + i), shared});
  }
  return OkStatus();
}

int Machine::DefaultDevice() const {
  const auto accelerator = std::find_if_not(devices.begin(), devices.end(),
                                            [](const Device& device) { return device.is_host(); });
  return accelerator == devices.end() ? 0 : static_cast<int>(accelerator - devices.begin());
}

bool Machine::HasTpu() const {
  return std::ranges::any_of(
      devices, [](const Device& device) { return device.profile->type() == DeviceProfile::TPU; });
}

std::optional<int> Machine::FindDevice(absl::string_view requested) const {
  std::string wanted = absl::AsciiStrToUpper(requested.substr(requested.rfind('/') + 1));
  if (wanted.starts_with("DEVICE:")) wanted.erase(0, wanted.find(':') + 1);
  if (wanted.ends_with(":*")) wanted.resize(wanted.size() - 2);
  wanted = Str("/device:", wanted, wanted.find(':') == std::string::npos ? ":0" : "");
  for (int i = 0; i < devices.size(); ++i) {
    if (devices[i].name == wanted) return i;
  }
  return std::nullopt;
}

std::vector<std::string> CatalogNames() {
  std::vector<std::string> names;
  for (const CatalogFile& file : kCatalog) names.emplace_back(file.name);
  std::sort(names.begin(), names.end());
  return names;
}

std::optional<std::string> CatalogNameOf(absl::string_view model) {
  const std::vector<std::string> words =
      absl::StrSplit(absl::AsciiStrToLower(model), absl::ByAnyChar(" -"));
  const auto is_word = [&](const std::string& part) { return std::ranges::count(words, part) > 0; };
  std::optional<std::string> best;
  for (const std::string& name : CatalogNames()) {
    const std::vector<std::string> parts = absl::StrSplit(name, '-');
    if (std::ranges::all_of(parts, is_word) && (!best || name.size() > best->size())) best = name;
  }
  return best;
}

StatusOr<DeviceProfile> CatalogProfile(absl::string_view name) {
  for (const CatalogFile& file : kCatalog) {
    if (file.name != absl::AsciiStrToLower(name)) continue;
    DeviceProfile profile;
    GN_RETURN_IF_ERROR(WithContext(ParseMessage(file.text, profile), "catalog device ", name));
    return profile;
  }
  return NotFound("there is no device '", name,
                  "'. Give a profile file, or one of: ", absl::StrJoin(CatalogNames(), ", "), ".",
                  DidYouMean(name, CatalogNames()));
}

std::string ProfileText(const DeviceProfile& profile) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseShortRepeatedPrimitives(true);
  std::string spread;
  printer.PrintToString(profile, &spread);
  std::vector<std::string> lines;
  size_t leaf = std::string::npos;  // The line that opened a message with none inside so far.
  for (absl::string_view line : absl::StrSplit(spread, '\n', absl::SkipEmpty())) {
    if (line.back() == '{') leaf = lines.size();
    lines.emplace_back(line);
    if (line.back() != '}' || leaf == std::string::npos) continue;
    for (size_t i = leaf + 1; i < lines.size(); ++i) {
      lines[leaf] += Str(" ", absl::StripLeadingAsciiWhitespace(lines[i]));
    }
    lines.resize(std::exchange(leaf, std::string::npos) + 1);
  }
  return absl::StrJoin(lines, "\n") + "\n";
}

}  // namespace grapnel
