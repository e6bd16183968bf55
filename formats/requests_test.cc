#include <zip.h>
#include <zlib.h>

#include <filesystem>
#include <random>

#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/prediction_log.h"
#include "formats/tfrecord.h"
#include "formats/warmup_requests.h"
#include "formats/wire.h"
#include "tests/expect.h"
#include "tests/records.h"

namespace grapnel {
namespace {

using absl::StatusCode;
using Strings = std::vector<std::string>;
using wire::Delimited;

std::string Zlib(const std::string& bytes) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size,
           reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  return packed.substr(0, size);
}

StatusOr<std::unique_ptr<RecordFile>> OpenBytes(const std::string& bytes) {
  const std::string path = JoinPath(TestFolder(), "r");
  Must(WriteFileAtomically(path, bytes));
  return RecordFile::Open(path, Must(MappedFile::Open(path)),
                          [](int64_t, const std::string&) { return OkStatus(); });
}

StatusOr<Strings> ReadAll(const std::string& bytes) {
  RecordReader reader(bytes);
  for (Strings records;;) {
    std::string record;
    GN_ASSIGN_OR_RETURN(const bool has_record, reader.Next(record));
    if (!has_record) return records;
    records.push_back(record);
  }
}

TEST(TfRecord, ReadsAnyRecordInAnyOrder) {
  std::mt19937 random(1);
  Strings records(300);
  for (std::string& record : records) record.assign(random() % 200, static_cast<char>(random()));
  records[7].assign(3 << 20, 'x');
  const std::string plain = RecordsOf(records);
  const std::string joined = Zlib(plain.substr(0, 99)) + Zlib(plain.substr(99));
  for (const std::string& bytes : {plain, Zlib(plain), joined}) {
    const auto file = Must(OpenBytes(bytes));
    ASSERT_EQ(file->size(), 300);
    for (int trial = 0; trial < 20; ++trial) {
      const int64_t index = trial == 0 ? 7 : random() % 300;
      EXPECT_TRUE(Must(file->Read(index)) == records[index]) << index;
    }
  }
}

TEST(TfRecord, ALengthMayLookLikeAMagicNumber) {
  for (const size_t length : {0x8b1f, 0x9c78}) {
    const Strings records = {std::string(length, 'a')};
    EXPECT_TRUE(Must(ReadAll(RecordsOf(records))) == records);
  }
}

TEST(TfRecord, NoDamageGoesUnseen) {
  const Strings records = {"first", "", "third"};
  const std::string plain = RecordsOf(records);
  for (size_t at = 0; at < plain.size(); ++at) {
    std::string changed = plain;
    changed[at] ^= 0x10;
    EXPECT_FALSE(ReadAll(changed).ok()) << at;
  }
  const std::string packed = Zlib(plain);
  for (size_t size = 1; size < packed.size(); ++size)
    EXPECT_FALSE(ReadAll(packed.substr(0, size)).ok()) << size;
  std::string changed = plain;
  changed[plain.find("third")] = 'T';
  EXPECT_TRUE(FailsWith(OpenBytes(changed).status(), StatusCode::kInvalidArgument,
                        "r, record 3: wrong checksum"));
  EXPECT_TRUE(FailsWith(OpenBytes(plain.substr(0, 25)).status(), StatusCode::kInvalidArgument,
                        "r, record 2: the file is cut off"));
}

TEST(PredictionLog, IsToldFromExamples) {
  const Tensor value = ParseTensor("int64[2,1]{1, 2}");
  const std::string example = ExampleOf({{"a", value}});
  for (const std::string& record : {std::string(), example, ExampleOf({}, {{" a", value}})})
    EXPECT_FALSE(IsPredictionLog(record));

  const std::string input = Delimited(2, Delimited(1, Delimited(1, example)));
  for (const std::string& spec : {std::string(), Delimited(1, Delimited(3, "mine"))}) {
    const LoggedRequest classify =
        Must(ParsePredictionLog(Delimited(2, Delimited(1, spec + input))));
    EXPECT_EQ(classify.signatures, Strings{spec.empty() ? "serving_default" : "mine"});
    EXPECT_EQ(classify.inputs.at("inputs").values<std::string>()[0], example);
  }
  EXPECT_TRUE(FailsWith(ParsePredictionLog(Delimited(5, "")).status(), StatusCode::kInvalidArgument,
                        "logs neither"));
}

TEST(WarmupRequests, AreTheFoldersOwn) {
  const std::string folder = TestFolder();
  const std::string path = JoinPath(folder, "assets.extra/tf_serving_warmup_requests");
  Must(WriteFileAtomically(JoinPath(folder, "saved_model.pb"), "x"));
  EXPECT_TRUE(Must(ReadWarmupRequests(folder)).empty());

  const Tensor value = ParseTensor("float32[2]{1, 2}");
  const std::string log = PredictLogOf({{"x", value}}, "other");
  Must(WriteFileAtomically(path, RecordsOf({log})));
  const std::vector<WarmupRequest> requests = Must(ReadWarmupRequests(folder));
  ASSERT_EQ(requests.size(), 1);
  EXPECT_EQ(requests[0].signature, "other");
  EXPECT_TRUE(requests[0].inputs.at("x").IdenticalTo(value));

  Must(WriteFileAtomically(path, RecordsOf(Strings(kMaxWarmupRecords + 1, log))));
  EXPECT_TRUE(
      FailsWith(ReadWarmupRequests(folder).status(), StatusCode::kInvalidArgument, "record 1001"));
  const std::string elsewhere = JoinPath(TestFolder(), "logs");
  std::filesystem::rename(path, elsewhere);
  std::filesystem::create_symlink(elsewhere, path);
  EXPECT_TRUE(FailsWith(ReadWarmupRequests(folder).status(), StatusCode::kPermissionDenied,
                        "the model's own files"));
}

std::string NpzOf(const Tensor& value, const Strings& names, int method) {
  const std::string folder = TestFolder(), array = folder + "/a.npy", path = folder + "/a.npz";
  Must(WriteNpy(array, value));
  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE, nullptr);
  for (const std::string& name : names) {
    zip_source_t* source = zip_source_file(archive, array.c_str(), 0, -1);
    zip_set_file_compression(archive, zip_file_add(archive, name.c_str(), source, 0), method, 0);
  }
  zip_close(archive);
  return Must(ReadFile(path));
}

TEST(Npz, GivesTheArraysOrAnError) {
  const Tensor value = RandomFloats({3, 4}, 1);
  for (const int method : {ZIP_CM_STORE, ZIP_CM_DEFLATE}) {
    const std::string bytes = NpzOf(value, {"a/x:0.npy", "__MACOSX/._x.npy"}, method);
    ASSERT_EQ(Must(ParseNpz(bytes)).size(), 1);
    EXPECT_TRUE(Must(ParseNpz(bytes)).at("a/x:0").IdenticalTo(value));
    for (size_t at = 0; at < bytes.size(); ++at) {
      std::string changed = bytes;
      changed[at] ^= 0x41;
      if (const auto arrays = ParseNpz(changed); arrays.ok()) {
        EXPECT_TRUE(arrays->begin()->second.IdenticalTo(value)) << at;
      }
    }
  }
  EXPECT_TRUE(FailsWith(ParseNpz(NpzOf(value, {"data.pkl"}, ZIP_CM_STORE)).status(),
                        StatusCode::kInvalidArgument, "holds 'data.pkl'"));
}

TEST(Npz, AFolderIsInNaturalOrder) {
  const std::string folder = TestFolder();
  for (const char* name : {"r10.npz", "r9.NPZ", "R1.npz", "._r9.npz", ".DS_Store", "notes.txt"})
    Must(WriteFileAtomically(JoinPath(folder, name), ""));
  Strings names;
  for (const std::string& path : Must(ListNpzFiles(folder))) names.push_back(FileNameOf(path));
  EXPECT_EQ(names, (Strings{"R1.npz", "r9.NPZ", "r10.npz"}));
}

}  // namespace
}  // namespace grapnel
