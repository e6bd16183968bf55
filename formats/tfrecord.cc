#include "formats/tfrecord.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "base/buffer.h"
#include "base/interrupt.h"
#include "formats/messages.h"
#include "formats/sniff.h"
#include "formats/sorted_table.h"
#include "formats/wire.h"

namespace grapnel {
namespace {

// A record is its length, that length's checksum, its bytes, and their checksum.
constexpr size_t kLengthBytes = 8;
constexpr size_t kChecksumBytes = 4;
constexpr size_t kHeaderBytes = kLengthBytes + kChecksumBytes;

constexpr size_t kChunkBytes = 1 << 20;
constexpr int64_t kRecordsPerMark = 64;

bool HasChecksum(absl::string_view bytes, absl::string_view checksum) {
  return wire::TakeFixed32(checksum) == Checksum().Add(bytes).masked();
}

bool StartsWithHeader(absl::string_view bytes) {
  return HasChecksum(bytes.substr(0, kLengthBytes), absl::ClippedSubstr(bytes, kLengthBytes));
}

// A plain file's first length may look like either format's magic, so its checksum decides.
bool IsCompressed(absl::string_view bytes) {
  if (bytes.size() < 2 || StartsWithHeader(bytes)) return false;
  const int magic = static_cast<uint8_t>(bytes[0]) << 8 | static_cast<uint8_t>(bytes[1]);
  const bool is_zlib = (bytes[0] & 0x8f) == Z_DEFLATED && magic % 31 == 0;
  return magic == 0x1f8b || is_zlib;
}

}  // namespace

bool LooksLikeRecords(absl::string_view bytes) {
  return StartsWithHeader(bytes) || IsCompressed(bytes);
}

std::string RecordName(const std::string& path, int64_t index) {
  return Str(path, ", record ", index + 1);
}

class RecordReader::Inflater {
 public:
  Inflater() {
    constexpr int kGzipOrZlib = 32;
    inflateInit2(&stream_, MAX_WBITS + kGzipOrZlib);  // After a failure, inflate reports it.
  }
  ~Inflater() { inflateEnd(&stream_); }

  // `out` grows only as bytes come, since `count` is the file's own claim.
  Status Take(absl::string_view& input, size_t count, std::string& out) {
    out.clear();
    while (out.size() < count && !(is_between_streams_ && input.empty())) {
      const size_t had = out.size();
      out.resize(std::min(count, had + kChunkBytes));
      const size_t offered = std::min(input.size(), kChunkBytes);
      stream_.next_in = reinterpret_cast<const Bytef*>(input.data());
      stream_.avail_in = offered;
      stream_.next_out = reinterpret_cast<Bytef*>(&out[had]);
      stream_.avail_out = out.size() - had;
      const int code = inflate(&stream_, Z_NO_FLUSH);
      input.remove_prefix(offered - stream_.avail_in);
      out.resize(out.size() - stream_.avail_out);
      GN_REQUIRE(code != Z_BUF_ERROR, "the compressed file is cut off");
      GN_REQUIRE(code == Z_OK || code == Z_STREAM_END,
                 "the compressed file is damaged: ", stream_.msg ? stream_.msg : zError(code));
      // Files that were joined with `cat` hold several streams.
      is_between_streams_ = code == Z_STREAM_END;
      if (is_between_streams_) inflateReset(&stream_);
    }
    return OkStatus();
  }

 private:
  z_stream stream_ = {};
  bool is_between_streams_ = false;
};

RecordReader::RecordReader(absl::string_view bytes, const MappedFile* file)
    : rest_(bytes), file_(file), evicted_end_(bytes.data()) {
  if (IsCompressed(bytes)) inflater_ = std::make_unique<Inflater>();
}

RecordReader::~RecordReader() = default;

Status RecordReader::Take(size_t count, std::string& out) {
  if (inflater_) return inflater_->Take(rest_, count, out);
  out.assign(rest_.data(), std::min(count, rest_.size()));
  rest_.remove_prefix(out.size());
  return OkStatus();
}

StatusOr<bool> RecordReader::Next(std::string& record) {
  std::string frame;
  GN_RETURN_IF_ERROR(Take(kHeaderBytes, frame));
  if (frame.empty()) return false;
  GN_REQUIRE(frame.size() == kHeaderBytes, "the file is cut off");
  GN_REQUIRE(StartsWithHeader(frame),
             "its length has a wrong checksum: the file is damaged, or is not a TFRecord file");
  uint64_t length = 0;
  std::memcpy(&length, frame.data(), kLengthBytes);
  const uint64_t limit = std::min(kMaxMessageBytes, MemoryLimit() / 4);
  GN_REQUIRE(length <= limit, "its ", length, " bytes are over the limit of ", limit);
  GN_RETURN_IF_ERROR(Take(length, record));
  GN_RETURN_IF_ERROR(Take(kChecksumBytes, frame));
  GN_REQUIRE(frame.size() == kChecksumBytes, "the file is cut off");
  GN_REQUIRE(HasChecksum(record, frame), "wrong checksum: the file is damaged");
  if (const size_t read = rest_.data() - evicted_end_; file_ && read >= kChunkBytes) {
    file_->Evict({evicted_end_, read});
    evicted_end_ = rest_.data();
  }
  return true;
}

StatusOr<std::unique_ptr<RecordFile>> RecordFile::Open(const std::string& path, MappedFile file,
                                                       const Visitor& visit) {
  GN_RETURN_IF_ERROR(WithContext(CheckHasContent(file.bytes()), path));
  std::unique_ptr<RecordFile> records(new RecordFile(path, std::move(file)));
  RecordReader reader(records->file_.bytes(), &records->file_);
  std::string record;
  for (int64_t& index = records->size_;; ++index) {
    if (index % kRecordsPerMark == 0) {
      GN_RETURN_IF_ERROR(CheckInterrupt());
      if (index == 0 || !reader.is_compressed()) records->marks_.push_back(reader.rest());
    }
    const StatusOr<bool> has_record = reader.Next(record);
    if (has_record.ok() && !*has_record) break;
    const Status status = has_record.ok() ? visit(index, record) : has_record.status();
    if (!status.ok()) return WithContext(status, records->Name(index));
  }
  GN_REQUIRE(records->size_ > 0, path, ": the file holds no records");
  return records;
}

StatusOr<std::string> RecordFile::Read(int64_t index) const {
  const std::lock_guard lock(mutex_);
  const int64_t mark = std::min<int64_t>(index / kRecordsPerMark, std::ssize(marks_) - 1);
  if (!reader_ || next_ > index || next_ < mark * kRecordsPerMark) {
    file_.Evict(file_.bytes());
    reader_ = std::make_unique<RecordReader>(marks_[mark], &file_);
    next_ = mark * kRecordsPerMark;
  }
  std::string record;
  for (; next_ <= index; ++next_) {
    const StatusOr<bool> has_record = reader_->Next(record);
    if (has_record.value_or(false)) continue;
    reader_.reset();
    return WithContext(has_record.ok() ? DataLoss("the file has changed") : has_record.status(),
                       Name(next_));
  }
  return record;
}

}  // namespace grapnel
