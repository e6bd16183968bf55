#include "formats/npy.h"

#include "formats/files.h"
#include "tests/expect.h"

namespace grapnel {
namespace {

using namespace std::string_literals;

std::string Npy(const std::string& type, const std::string& shape, const std::string& data,
                bool fortran = false) {
  const std::string header =
      Str("{'descr': ", type, ", 'fortran_order': ", fortran ? "True" : "False",
          ", 'shape': ", shape, ", }\n");
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

TEST(Npy, RoundTripsEveryType) {
  const std::string path = JoinPath(TestFolder(), "new folder/données.npy");
  for (const Tensor& tensor :
       {ParseTensor("float32[2,2]{1, -2, 3.5, 4}"), ParseTensor("float16[2]{1, 0.5}"),
        ParseTensor("float64[]{7}"), ParseTensor("int8[2]{-1, 2}"), ParseTensor("uint64[1]{9}"),
        ParseTensor("bool[2]{true, false}"), ParseTensor("complex64[1]{2}"),
        Must(Tensor::Zeros(DType::kInt32, {0, 3})), Tensor::Vector<std::string>({"", "a\0b"s})}) {
    Must(WriteNpy(path, tensor));
    EXPECT_TRUE(Near(Must(ReadNpy(path)), tensor, 0));
  }
}

TEST(Npy, WritesTheNearestNumPyType) {
  const std::string path = JoinPath(TestFolder(), "x.npy");
  Must(WriteNpy(path, ParseTensor("bfloat16[2]{1.5, -2}")));
  EXPECT_TRUE(Near(Must(ReadNpy(path)), ParseTensor("float32[2]{1.5, -2}"), 0));
  Must(WriteNpy(path, ParseTensor("uint8[1]{200}").View(DType::kQuint8, {1}, 0)));
  EXPECT_TRUE(Near(Must(ReadNpy(path)), ParseTensor("uint8[1]{200}")));
}

TEST(Npy, ReadsOrdinaryVariants) {
  const std::pair<std::string, Tensor> cases[] = {
      {Npy("'|u1'", "(2, 3)", "\1\4\2\5\3\6", true), ParseTensor("uint8[2,3]{1, 2, 3, 4, 5, 6}")},
      {Npy("'|u1'", "(2, 1, 2)", "\1\3\2\4", true), ParseTensor("uint8[2,1,2]{1, 2, 3, 4}")},
      {Npy("'>i2'", "(2L,)", "\1\0\0\2"s), ParseTensor("int16[2]{256, 2}")},
      {Npy("'>c8'", "()", "\x40\0\0\0\0\0\0\0"s), ParseTensor("complex64[]{2}")},
      {Npy("'|b1'", "(1,)", "\7"), ParseTensor("bool[1]{true}")},
      {Npy("'<U2'", "()", "\xe9\0\0\0\0\0\0\0"s), Tensor::Scalar<std::string>("é")},
  };
  for (const auto& [bytes, expected] : cases) EXPECT_TRUE(Near(Must(ParseNpy(bytes)), expected, 0));
}

TEST(Npy, NamesTheFileAndTheCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "the file is empty"},
      {"1,2,3\n", "is not a .npy file"},
      {"PK\3\4", "is a .npz archive"},
      {"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"},
      {Npy("'<f4'", "(2,)", "").substr(0, 20), "is cut off within its header"},
      {Npy("'<f4'", "(2,)", "1234"), "is cut off: float32 of shape [2] takes 8 bytes"},
      {Npy("'|O'", "(1,)", "x"), "holds pickled Python objects"},
      {Npy("[('a', '<f4')]", "(1,)", "1234"), "holds a structured array"},
      {Npy("'<M8[s]'", "()", "12345678"), "has the NumPy type 'M8[s]'"},
      {Npy("'<f4'", "(4294967296, 4294967296)", ""), "the size of the shape"},
      {Npy("'<f4'", "(-1,)", ""), "the size of the shape"},
  };
  const std::string path = JoinPath(TestFolder(), "bad.npy");
  for (const auto& [bytes, cause] : cases) {
    Must(WriteFileAtomically(path, bytes));
    EXPECT_TRUE(FailsWith(ReadNpy(path).status(), absl::StatusCode::kInvalidArgument,
                          Str(path, ": ", cause)));
  }
}

}  // namespace
}  // namespace grapnel
