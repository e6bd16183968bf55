// WAV files, spectrograms and cepstral coefficients.
#include "kernels/cpu/signal/audio.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "base/kernel_scope.h"
#include "base/numeric_types.h"
#include "kernels/cpu/signal/transforms.h"

namespace grapnel {
namespace {

using std::numbers::pi;

constexpr float kFullScale = 32768;

// The body of a WAV file's "fmt " chunk.
struct WavFormat {
  uint16_t encoding = 1;  // Linear PCM.
  uint16_t channels;
  uint32_t sample_rate;
  uint32_t bytes_per_second;
  uint16_t bytes_per_frame;
  uint16_t bits_per_sample = 16;
};

template <typename T>
T Load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

template <typename T>
std::string BytesOf(const T& value) {
  return std::string(reinterpret_cast<const char*>(&value), sizeof(T));
}

StatusOr<absl::string_view> FindChunk(absl::string_view file, absl::string_view name) {
  GN_REQUIRE(file.size() >= 12 && file.substr(0, 4) == "RIFF" && file.substr(8, 4) == "WAVE",
             "the contents are not a WAV file");
  for (size_t at = 12; at + 8 <= file.size();) {
    const size_t size = Load<uint32_t>(&file[at + 4]);
    if (file.substr(at, 4) == name) {
      GN_REQUIRE(at + 8 + size <= file.size(), "the WAV file's '", name, "' chunk is cut off");
      return file.substr(at + 8, size);
    }
    at += 8 + size + size % 2;
  }
  return InvalidArgument("the WAV file has no '", name, "' chunk");
}

std::string Chunk(absl::string_view name, const std::string& body) {
  return Str(name, BytesOf(static_cast<uint32_t>(body.size())), body);
}

Status DecodeWav(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  const std::string& file = *context.input(0).data<std::string>();
  GN_ASSIGN_OR_RETURN(const absl::string_view header, FindChunk(file, "fmt "));
  GN_ASSIGN_OR_RETURN(const absl::string_view data, FindChunk(file, "data"));
  GN_REQUIRE(header.size() >= sizeof(WavFormat), "the WAV file's format chunk is too short");
  const auto format = Load<WavFormat>(header.data());
  GN_REQUIRE(format.encoding == 1 && format.bits_per_sample == 16 && format.channels > 0,
             "only 16-bit PCM can be read, but the WAV file has encoding ", format.encoding, ", ",
             format.bits_per_sample, " bits and ", format.channels, " channels");
  const int64_t stored = data.size() / (2 * format.channels);
  int64_t frames = context.attr("desired_samples").integer();
  int64_t channels = context.attr("desired_channels").integer();
  if (frames < 0) frames = stored;
  if (channels < 0) channels = format.channels;
  GN_ASSIGN_OR_RETURN(context.output(0), Tensor::Zeros(DType::kFloat, {frames, channels}));
  float* out = context.output(0).mutable_data<float>();
  for (int64_t frame = 0; frame < std::min(frames, stored); ++frame) {
    for (int64_t c = 0; c < channels; ++c) {
      const int64_t sample = frame * format.channels + std::min<int64_t>(c, format.channels - 1);
      *out++ = Load<int16_t>(&data[2 * sample]) / kFullScale;
    }
  }
  *context.output(1).mutable_data<int32_t>() = static_cast<int32_t>(format.sample_rate);
  return OkStatus();
}

Status EncodeWav(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  GN_ASSIGN_OR_RETURN(*context.output(0).mutable_data<std::string>(),
                      ToWavFile(context.input(0), context.input(1).IntAt(0)));
  return OkStatus();
}

// The power spectrum of Hann-windowed frames, zero-padded to a power of two, in double precision.
Status AudioSpectrogram(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  Tensor& output = context.output(0);
  if (output.size() == 0) return OkStatus();
  const int64_t channels = output.dim(0), frames = output.dim(1), bins = output.dim(2);
  const int64_t stride = context.attr("stride").integer();
  const bool squared = context.attr("magnitude_squared").boolean();
  std::vector<double> window(context.attr("window_size").integer());
  for (int64_t i = 0; i < std::ssize(window); ++i) {
    window[i] = 0.5 - 0.5 * std::cos(2 * pi * i / std::ssize(window));
  }
  // Few enough frames at a time to stay in the cache.
  constexpr int64_t kBatchSamples = 1 << 16;
  const int64_t size = 2 * (bins - 1), batch = std::max<int64_t>(kBatchSamples / size, 8);
  for (int64_t first = 0; first < channels * frames; first += batch) {
    PollCancellation();
    const int64_t count = std::min(batch, channels * frames - first);
    GN_ASSIGN_OR_RETURN(Tensor signals, context.Scratch(DType::kDouble, {count, size}));
    for (int64_t i = first; i < first + count; ++i) {
      const float* in =
          context.input(0).data<float>() + i % frames * stride * channels + i / frames;
      double* frame = signals.mutable_data<double>() + (i - first) * size;
      for (int64_t j = 0; j < std::ssize(window); ++j) frame[j] = in[j * channels] * window[j];
      std::fill(frame + window.size(), frame + size, 0.0);
    }
    GN_ASSIGN_OR_RETURN(const Tensor spectra, TransformReal(context, signals, size));
    float* out = output.mutable_data<float>() + first * bins;
    for (const Complex128 bin : spectra.values<Complex128>()) {
      const auto power = static_cast<float>(bin.real() * bin.real() + bin.imag() * bin.imag());
      *out++ = squared ? power : std::sqrt(power);
    }
  }
  return OkStatus();
}

double Mel(double hertz) { return 1127 * std::log1p(hertz / 700); }

// A frequency bin's place on the triangular filters: it gives `falling` of itself to the filter
// `band`, and the rest to the next. Filters 0 and the last are spare, and catch what is left over.
struct BinShare {
  int64_t bin, band;
  double falling;
};

StatusOr<std::vector<BinShare>> MelFilterbank(const KernelContext& context, int64_t bands) {
  const double lower = context.attr("lower_frequency_limit").real();
  const double upper = context.attr("upper_frequency_limit").real();
  const int64_t bins = context.input(0).dim(2), rate = context.input(1).IntAt(0);
  GN_REQUIRE(bins >= 2 && rate > 0 && lower >= 0 && upper > lower, "cannot filter ", bins,
             " bins from ", lower, " to ", upper, " Hz at a sample rate of ", rate);
  const double hertz_per_bin = 0.5 * rate / (bins - 1);
  GN_REQUIRE(upper / hertz_per_bin < bins, "upper_frequency_limit ", upper,
             " is beyond half the sample rate ", rate);
  const double spacing = (Mel(upper) - Mel(lower)) / (bands + 1);
  std::vector<BinShare> shares;
  for (auto bin = static_cast<int64_t>(1.5 + lower / hertz_per_bin); bin <= upper / hertz_per_bin;
       ++bin) {
    const double position = (Mel(bin * hertz_per_bin) - Mel(lower)) / spacing;
    const int64_t band = std::clamp<double>(std::ceil(position) - 1, 0, bands);
    shares.push_back({bin, band, band + 1 - position});
  }
  return shares;
}

Status Mfcc(KernelContext& context) {
  constexpr double kLowestEnergy = 1e-12;
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  const Tensor& spectrogram = context.input(0);
  const int64_t bands = context.attr("filterbank_channel_count").integer();
  const int64_t count = context.output(0).dim(2);
  GN_ASSIGN_OR_RETURN(Tensor cosines, context.Scratch(DType::kDouble, {count, bands}));
  GN_ASSIGN_OR_RETURN(const std::vector<BinShare> shares, MelFilterbank(context, bands));
  double* basis = cosines.mutable_data<double>();
  for (int64_t i = 0; i < cosines.size(); ++i) {
    const int64_t row = i / bands;
    basis[i] = std::sqrt(2.0 / bands) * std::cos(pi / bands * row * (i % bands + 0.5));
  }
  std::vector<double> energy(bands + 2);
  float* out = context.output(0).mutable_data<float>();
  for (int64_t first = 0; first < spectrogram.size(); first += spectrogram.dim(2)) {
    PollCancellation();
    std::ranges::fill(energy, 0.0);
    for (const auto& [bin, band, falling] : shares) {
      const double magnitude = std::sqrt(double{spectrogram.data<float>()[first + bin]});
      energy[band] += magnitude * falling;
      energy[band + 1] += magnitude * (1 - falling);
    }
    for (double& value : energy) value = std::log(std::max(value, kLowestEnergy));
    for (int64_t k = 0; k < count; ++k) {
      double sum = 0;
      for (int64_t band = 0; band < bands; ++band)
        sum += basis[k * bands + band] * energy[band + 1];
      *out++ = static_cast<float>(sum);
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<std::string> ToWavFile(const Tensor& audio, int64_t rate) {
  const int64_t channels = audio.dim(1);
  GN_REQUIRE(rate > 0 && channels > 0 && channels <= INT16_MAX && audio.size() < INT32_MAX - 64,
             "a WAV file cannot hold ", audio.ToString(), " at a sample rate of ", rate);
  const WavFormat format{.channels = static_cast<uint16_t>(channels),
                         .sample_rate = static_cast<uint32_t>(rate),
                         .bytes_per_second = static_cast<uint32_t>(2 * channels * rate),
                         .bytes_per_frame = static_cast<uint16_t>(2 * channels)};
  std::string data;
  for (float sample : audio.values<float>()) {
    const float level = std::fmin(std::round(sample * kFullScale), kFullScale - 1);
    data += BytesOf(static_cast<int16_t>(std::max(level, -kFullScale)));
  }
  return Chunk("RIFF", "WAVE" + Chunk("fmt ", BytesOf(format)) + Chunk("data", data));
}

void RegisterAudioKernels(KernelRegistry& kernels) {
  kernels.Add("DecodeWav", DecodeWav);
  kernels.Add("EncodeWav", EncodeWav);
  kernels.Add("AudioSpectrogram", AudioSpectrogram);
  kernels.Add("Mfcc", Mfcc);
}

}  // namespace grapnel
