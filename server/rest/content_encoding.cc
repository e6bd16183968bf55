#include "server/rest/content_encoding.h"

#include <zlib.h>

#include "absl/cleanup/cleanup.h"
#include "session/rest/json_document.h"

namespace grapnel {
namespace {

constexpr int kGzipWindowBits = MAX_WBITS + 16;

bool IsGzip(absl::string_view encoding) { return encoding == "gzip" || encoding == "x-gzip"; }

}  // namespace

Status CheckContentEncoding(absl::string_view encoding) {
  if (encoding.empty() || encoding == "identity" || IsGzip(encoding)) return OkStatus();
  return Unimplemented("the only Content-Encoding is 'gzip', not ", QuotedStart(encoding));
}

StatusOr<std::string> DecodeContent(absl::string_view encoding, std::string body, int64_t max_bytes,
                                    MemoryCharge& charge) {
  if (!IsGzip(encoding)) return body;
  z_stream gzip{};
  if (inflateInit2(&gzip, kGzipWindowBits) != Z_OK) return OutOfMemory(std::ssize(body));
  const absl::Cleanup end = [&] { inflateEnd(&gzip); };
  gzip.next_in = reinterpret_cast<Bytef*>(body.data());
  gzip.avail_in = body.size();
  std::string plain;
  for (int code = Z_OK; code != Z_STREAM_END || gzip.avail_in > 0;) {
    if (code == Z_STREAM_END) inflateReset(&gzip);  // Another member follows.
    Bytef piece[32 << 10];
    gzip.next_out = piece;
    gzip.avail_out = sizeof(piece);
    code = inflate(&gzip, Z_NO_FLUSH);
    GN_REQUIRE(code == Z_OK || code == Z_STREAM_END,
               "the body is not valid gzip: ", gzip.msg ? gzip.msg : "it ends too soon");
    plain.append(reinterpret_cast<char*>(piece), gzip.next_out - piece);
    if (std::ssize(plain) > max_bytes)
      return OutOfRange("unpacked, the body is over the limit of ", max_bytes, " bytes");
    GN_RETURN_IF_ERROR(charge.Set(std::ssize(body) + std::ssize(plain)));
  }
  GN_RETURN_IF_ERROR(charge.Set(std::ssize(plain)));
  return plain;
}

}  // namespace grapnel
