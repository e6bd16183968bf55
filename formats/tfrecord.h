// TFRecord files: plain, or compressed with gzip or zlib. One record at a time is in memory.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "formats/files.h"

namespace grapnel {

// Whether the bytes begin with a record's header, or as a compressed stream does.
bool LooksLikeRecords(absl::string_view bytes);

// "requests.tfrecord, record 17", counting from 1.
std::string RecordName(const std::string& path, int64_t index);

// Reads records in order, and checks their checksums.
class RecordReader {
 public:
  // `file`, unless null, holds the bytes, and is told to give back those that have been read.
  explicit RecordReader(absl::string_view bytes, const MappedFile* file = nullptr);
  ~RecordReader();

  // False at the end.
  StatusOr<bool> Next(std::string& record);
  bool is_compressed() const { return inflater_ != nullptr; }
  // The bytes after the last record, at which a reader of a plain file may begin.
  absl::string_view rest() const { return rest_; }

 private:
  class Inflater;

  // Gives fewer than `count` bytes only at the end.
  Status Take(size_t count, std::string& out);

  absl::string_view rest_;
  const MappedFile* file_;
  const char* evicted_end_;
  std::unique_ptr<Inflater> inflater_;
};

// Thread-safe. Reading is quickest in order: a compressed file starts over for an earlier record.
class RecordFile {
 public:
  using Visitor = std::function<Status(int64_t index, const std::string& record)>;

  // Reads the whole file once, and shows `visit` each record. Every error names the file, and the
  // record if there is one.
  static StatusOr<std::unique_ptr<RecordFile>> Open(const std::string& path, MappedFile file,
                                                    const Visitor& visit);

  int64_t size() const { return size_; }  // At least 1.
  StatusOr<std::string> Read(int64_t index) const;
  std::string Name(int64_t index) const { return RecordName(path_, index); }

 private:
  RecordFile(std::string path, MappedFile file) : path_(std::move(path)), file_(std::move(file)) {}

  const std::string path_;
  const MappedFile file_;
  int64_t size_ = 0;
  std::vector<absl::string_view> marks_;  // Where a reader may begin, at even steps.

  mutable std::mutex mutex_;
  mutable std::unique_ptr<RecordReader> reader_;
  mutable int64_t next_ = 0;  // The record that `reader_` is at.
};

}  // namespace grapnel
