#include "server/rest/rest_server.h"

#include <future>
#include <list>

#include "absl/strings/strip.h"
#include "gmock/gmock.h"
#include "server/models/metrics.h"
#include "server/rest/connection_table.h"
#include "server/rest/echo_model.h"
#include "server/rest/predict_json.h"
#include "session/rest/http_client.h"
#include "session/rest/http_reader.h"
#include "session/rest/rest_requests.h"
#include "session/rest/socket_stream.h"
#include "tests/expect.h"

namespace grapnel {
namespace {

using enum absl::StatusCode;
using testing::HasSubstr;
using testing::StartsWith;

constexpr char kPredict[] = "/v1/models/echo:predict";
constexpr char kHeld[] = R"({"signature_name": "held", "inputs": {}})";

void Sleep(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

// "200 BODY", without the body's line break.
std::string Show(const HttpResponse& response) {
  return Str(response.status, " ", absl::StripSuffix(response.body, "\n"));
}

std::string PostHead(size_t length, const char* fields = "") {
  return Str("POST ", kPredict, " HTTP/1.1\r\nContent-Length: ", length, "\r\n", fields, "\r\n");
}

// A connection that sends whatever it is told to.
class RawClient {
 public:
  explicit RawClient(const Address& address)
      : stream_(Must(SocketStream::Connect(address, patience_))),
        reader_(HttpReader::Create(HttpReader::Expects::kResponses, [this](char* to, size_t size) {
          return stream_->Read(to, size);
        })) {}

  RawClient& Send(absl::string_view bytes) {
    stream_->Write(bytes).IgnoreError();
    return *this;
  }
  std::string Receive() {
    const StatusOr<HttpHead> head = reader_->ReadHead();
    if (!head.ok()) return absl::IsUnavailable(head.status()) ? "closed" : head.status().ToString();
    MemoryCharge charge;
    return Show({head->status, Must(reader_->ReadBody(INT32_MAX, charge))});
  }
  bool HasNews() const { return stream_->IsReadable(); }

 private:
  const Cancellation patience_{60};
  const std::unique_ptr<SocketStream> stream_;
  const std::unique_ptr<HttpReader> reader_;
};

class RestServerTest : public testing::Test {
 protected:
  void SetUp() override { Restart(); }

  void Restart() {
    options_.address.port = 0;
    server_ = Must(RestServer::Start(options_, model_, metrics_));
    client_ = NewClient();
  }
  std::unique_ptr<HttpClient> NewClient(const TlsFiles& tls = {}) const {
    return Must(HttpClient::Create(Must(HttpUrl::Parse(server_->url())), tls));
  }
  RawClient Connect() const { return RawClient(server_->address()); }

  std::string Get(const std::string& path) { return Show(Must(client_->Get(path, patience_))); }
  std::string Post(const std::string& json, const std::string& path = kPredict) {
    return Show(Must(client_->Post(path, json, patience_)));
  }
  std::string Classify(const std::string& json) { return Post(json, "/v1/models/echo:classify"); }

  void AwaitHeld(int count) const {
    while (model_.version->held != count) {
      Must(patience_.Check());
      Sleep(0.002);
    }
  }

  const Cancellation patience_{60};
  RestOptions options_;
  EchoModel model_{"echo"};
  ServingMetrics metrics_{model_, [] { return RequestQueue::Counts{1, 2, 3, 4}; }};
  std::unique_ptr<RestServer> server_;
  std::unique_ptr<HttpClient> client_;
};

TEST_F(RestServerTest, PredictsInRowsAndColumns) {
  EXPECT_EQ(Post(R"({"instances": [[1, 2], [3, NaN]]})"),
            R"(200 {"predictions":[[1.0,2.0],[3.0,NaN]]})");
  EXPECT_EQ(Post(R"({"instances": [{"x": 1}, {"x": 2}]})"), R"(200 {"predictions":[1.0,2.0]})");
  EXPECT_EQ(Post(R"({"inputs": 1.5})"), R"(200 {"outputs":1.5})");
  EXPECT_EQ(Post(R"({"inputs": {"x": [[1, 2]], "unused": 0}, "id": 1})"),
            R"(200 {"outputs":[[1.0,2.0]]})");
  EXPECT_EQ(Post(R"({"instances": [{"id": 9007199254740993, "image_bytes": "hi"},
                                   {"image_bytes": {"b64": "/w=="}, "id": 2}],
                     "signature_name": "several"})"),
            R"(200 {"predictions":[{"id":9007199254740993,"image_bytes":{"b64":"aGk="}},)"
            R"({"id":2,"image_bytes":{"b64":"/w=="}}]})");
  EXPECT_EQ(
      Post(
          R"({"signature_name": "several", "inputs": {"id": [1], "image_bytes": [], "flag": false}})"),
      R"(200 {"outputs":{"flag":false,"id":[1],"image_bytes":[]}})");
  EXPECT_EQ(Post(R"({"signature_name": "text", "instances": [{"b64": "aGk="}, "é"]})"),
            R"(200 {"predictions":["hi","é"]})");
  EXPECT_EQ(Post(R"({"signature_name": "text", "inputs": {"b64": "aGk="}})"),
            R"(200 {"outputs":"hi"})");
}

TEST_F(RestServerTest, TakesSparseAndRaggedInputsByTheirParts) {
  const std::string parts =
      R"({"r/0":["a"],"r/1":[0,1],"s/dense_shape":[3],"s/indices":[[1]],"s/values":[2.5]})";
  EXPECT_EQ(Post(R"({"signature_name": "parts", "inputs": )" + parts + "}"),
            R"(200 {"outputs":)" + parts + "}");
}

TEST_F(RestServerTest, NamesWhatIsWrongWithARequest) {
  const std::string several = R"({"signature_name": "several", )";
  for (const auto& [json, text] : std::initializer_list<std::pair<std::string, const char*>>{
           {"[1]", "must be a JSON object"},
           {"{}", "must have either"},
           {R"({"inputs": 1, "instances": [1]})", "must have either"},
           {R"({"inputs": 1, "inputs": 2})", "'inputs' appears twice"},
           {R"({"inputs": {"x": 1, "x": 2}})", "'x' appears twice"},
           {R"({"instances": []})", "one or more"},
           {R"({"instances": [[1], [2, 3]]})", "input 'x': at [1], a list of 2"},
           {R"({"instances": [{"x": 1, "y": 1}]})", "instance 0: the signature has no input 'y'"},
           {R"({"signature_name": 1, "inputs": 1})", "must be a string"},
           {R"({"signature_name": "\u001b", "inputs": 1})",
            R"('\\x1b'; it has 'serving_default', )"},
           {several + R"("inputs": [1]})", "expected an object"},
           {several + R"("inputs": {"id": 1}})", "'image_bytes' is missing"},
           {several + R"("inputs": {"id": 1, "image_bytes": "", "flg": true}})", "no input 'flg'"},
           {several + R"("instances": [{"id": 1, "image_bytes": ""},
                                       {"id": 1, "image_bytes": "", "flag": true}]})",
            "only some instances have 'flag'"},
       }) {
    EXPECT_THAT(Post(json), testing::AllOf(StartsWith(R"(400 {"error":")"), HasSubstr(text)));
  }
}

TEST(PredictJson, TakesAnEmptyTensorsHiddenDimensionsFromTheSignature) {
  const auto body = Must(JsonDocument::Parse(R"({"inputs": []})"));
  EXPECT_EQ(Must(ReadPredictJson(body->root(), EchoVersion().signatures())).inputs["x"].shape(),
            Shape({0, 2}));
}

TEST(PredictJson, WritesRowsOnlyOfOutputsThatHaveThem) {
  const auto write = [](const char* other) {
    return WritePredictJson({{"a", ParseTensor("int32[2]{1}")}, {"b", ParseTensor(other)}},
                            TensorLayout::kRows, 100);
  };
  EXPECT_EQ(Must(write("int32[2,1]{3, 4}")), R"({"predictions":[{"a":1,"b":[3]},{"a":1,"b":[4]}]})"
                                             "\n");
  EXPECT_TRUE(FailsWith(write("int32[]{1}").status(), kInvalidArgument, "'b' is a scalar"));
  EXPECT_TRUE(FailsWith(write("int32[3]{1}").status(), kInvalidArgument, "but 'b' has 3"));
}

TEST_F(RestServerTest, ClassifiesAndRegresses) {
  EXPECT_EQ(Classify(R"({"context": {"c": ["a", {"b64": "aGk="}]},
                         "examples": [{"f": [1, 2.5]}, {"i": [-1, true], "e": []}]})"),
            R"(200 {"results":[[["c=string[2]{'a', 'hi'}",0.5],["f=float32[2]{1, 2.5}",0.5]],)"
            R"([["c=string[2]{'a', 'hi'}",0.5],["i=int64[2]{-1, 1}",0.5],["e=none",0.5]]]})");
  EXPECT_EQ(Post(R"({"examples": [{"x": 1.0}, {}]})", "/v1/models/echo:regress"),
            R"(200 {"results":[0.0,1.0]})");
  for (const char* value : {"null", "[[1]]", R"([1, "a"])", R"(["a", 1])", "[1.5, true]", "{}",
                            "9223372036854775808", "1e39"}) {
    EXPECT_THAT(Classify(Str(R"({"examples": [{}, {"f": )", value, "}]}")),
                StartsWith(R"(400 {"error":"example 1: feature 'f': )"));
  }
  EXPECT_THAT(Classify(R"({"examples": []})"), HasSubstr("one or more"));
}

TEST_F(RestServerTest, RoutesByVersionAndLabel) {
  const std::string status = R"(200 {"model_version_status":[{"version":"7","state":"AVAILABLE",)"
                             R"("status":{"error_code":"OK","error_message":""}}]})";
  for (const char* path :
       {"/v1/models/echo", "/V1/Models/%65cho/versions/007?x=1", "/v1/models/echo/labels/stable"}) {
    EXPECT_EQ(Get(path), status);
  }
  EXPECT_EQ(Post(R"({"inputs": 1})", "/v1/models/echo/versions/7:predict"),
            R"(200 {"outputs":1.0})");
  EXPECT_THAT(Post(R"({"inputs": 1})", "/v1/models/echo/labels/x:predict"), StartsWith("404"));
  for (const char* path : {"/", "/v1/models/other", "/v1/models/echo/versions/8/metadata"})
    EXPECT_THAT(Get(path), StartsWith(R"(404 {"error":)"));
  for (const char* path : {"/v1/models", "/v1/models/echo/versions/x", kPredict,
                           "/v1/models/echo/versions/99999999999999999999"}) {
    EXPECT_THAT(Get(path), StartsWith(R"(400 {"error":)"));
  }
}

TEST_F(RestServerTest, ServesWhatTheClientsSideWritesAndReads) {
  proto::ModelSpec spec;
  spec.set_name("echo");
  spec.mutable_version()->set_value(7);
  const HttpResponse metadata = Must(client_->Get(RestModelPath(spec) + "/metadata", patience_));
  EXPECT_THAT(metadata.body,
              StartsWith(R"({"model_spec":{"name":"echo","signature_name":"","version":"7"},)"));
  const proto::SignatureDefMap signatures = Must(SignaturesFromMetadataJson(metadata.body));
  for (const int index : {0, 3}) {
    EXPECT_EQ(signatures.signature_def(index).DebugString(),
              model_.version->signatures().signature_def(index).DebugString());
  }
  EXPECT_EQ(signatures.signature_def(1).value().defaults(0).key(), "flag");

  EXPECT_EQ(Post(Must(PredictRequestJson("text", {{"s", Tensor::Scalar<std::string>("\xff")}}))),
            R"(200 {"outputs":{"b64":"/w=="}})");
  spec.set_name("a b/c");
  EXPECT_TRUE(FailsWith(StatusOfResponse(Must(client_->Get(RestModelPath(spec), patience_))),
                        kNotFound, "HTTP 404: no such version of 'a b/c'"));
}

TEST(HttpUrl, HasAHostAPortAndAPath) {
  const HttpUrl url = Must(HttpUrl::Parse("https://[::1]/v1/models/m/"));
  EXPECT_EQ(Str(url.address.ToString(), url.path), "[::1]:443/v1/models/m");
  for (const char* text : {"host:1", "http://", "http://a:b@host", "http://host/a b", "http://h?x"})
    EXPECT_FALSE(HttpUrl::Parse(text).ok()) << text;
}

TEST_F(RestServerTest, CountsRequestsWithoutClientsWords) {
  Post(R"({"inputs": 1})");
  Post("{}");
  Post("{}", "/v1/models/secret:predict");
  Get("/v1/models/echo");
  const std::string page = Get("/monitoring/prometheus/metrics");
  EXPECT_THAT(page, testing::Not(HasSubstr("secret")));
  for (
      const char* line : {
          R"(:tensorflow:serving:request_count{model_name="echo",status="OK"} 1)",
          R"(:tensorflow:serving:request_count{model_name="echo",status="NOT_FOUND"} 1)",
          R"(_count{model_name="echo",API="predict",entrypoint="REST"} 1)",
          R"(_bucket{model_name="echo",API="predict",entrypoint="REST",le="+Inf"} 1)",
          R"(protocol="REST",method="Predict",status="INVALID_ARGUMENT"} 1)",
          R"(protocol="REST",method="GetModelStatus",status="OK"} 1)",
          R"(grapnel_model_version{model_name="echo",version="7",state="AVAILABLE",status="OK"} 1)",
          R"(grapnel_waiting_requests{model_name="echo"} 2)",
      }) {
    EXPECT_THAT(page, HasSubstr(Str(line, "\n")));
  }

  const EchoModel odd("a\"\\\nb");
  ServingMetrics metrics(odd, nullptr);
  metrics.Record(ServingProtocol::kGrpc, ServingMethod::kRegress, OkStatus(), 20'000);
  const std::string labels = R"({model_name="a\"\\\\nb",API="Regress",entrypoint="GRPC")";
  EXPECT_THAT(metrics.ToPrometheusText(), HasSubstr(labels + ",le=\"18\"} 0\n"));
  EXPECT_THAT(metrics.ToPrometheusText(), HasSubstr(labels + ",le=\"32.4\"} 1\n"));
  EXPECT_THAT(metrics.ToPrometheusText(), HasSubstr("_sum" + labels + "} 20\n"));
}

TEST_F(RestServerTest, SpeaksHttp) {
  const std::string answer = R"(200 {"outputs":1.0})";
  const std::string request = PostHead(13) + R"({"inputs": 1})";
  RawClient client = Connect();
  EXPECT_EQ(client.Send(request + "\r\n" + request).Receive(), answer);
  EXPECT_EQ(client.Receive(), answer);
  EXPECT_EQ(client.Send(PostHead(13, "Expect: 100-continue\r\n")).Receive(), "100 ");
  EXPECT_EQ(client.Send(R"({"inputs": 1})").Receive(), answer);
  for (const char byte : Str("POST ", kPredict, " HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\n",
                             "a;x=y\r\n{\"inputs\":\r\n2\r\n1}\r\n0\r\nA: b\r\n\r\n")) {
    client.Send({&byte, 1});
    Sleep(0.001);
  }
  EXPECT_EQ(client.Receive(), answer);
  EXPECT_EQ(client.Send("GET http://host/health/live HTTP/1.0\r\n\r\n").Receive(),
            R"(200 {"live":true})");
  EXPECT_EQ(client.Receive(), "closed");
}

TEST_F(RestServerTest, RefusesAndClosesWhereItCannotReadOn) {
  options_.limits.max_message_bytes = 100;
  Restart();
  const std::string chunked = Str("POST ", kPredict, " HTTP/1.1\r\nTransfer-Encoding: ");
  for (const auto& [bytes, status] : std::initializer_list<std::pair<std::string, const char*>>{
           {"\x16\x03\x01 not HTTP\r\n\r\n", "400"},
           {"GET / HTTP/1.1\r\nA: " + std::string(40'000, 'a') + "\r\n\r\n", "431"},
           {PostHead(101, "Expect: 100-continue\r\n"), "413"},
           {PostHead(20 << 20) + std::string(20 << 20, ' '), "413"},
           {PostHead(1, "Content-Length: 2\r\n") + "{}", "400"},
           {PostHead(2, "Content-Encoding: br\r\n") + "{}", "415"},
           {chunked + "chunked\r\n\r\nff\r\n" + std::string(255, ' '), "413"},
           {chunked + "chunked\r\n\r\n1;" + std::string(100'000, 'a'), "400"},
           {chunked + "gzip\r\n\r\nGET /health/live HTTP/1.1\r\n\r\n", "400"},
       }) {
    RawClient client = Connect();
    EXPECT_THAT(client.Send(bytes).Receive(), StartsWith(Str(status, R"( {"error":)")));
    EXPECT_EQ(client.Receive(), "closed");
  }
  EXPECT_THAT(Post(Str(R"({"inputs": [0)", ",0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0]}")),
              testing::AllOf(StartsWith("429"), HasSubstr("max_message_bytes")));
}

TEST_F(RestServerTest, EndsStalledTricklingAndIdleConnections) {
  options_.stall_seconds = 0.2;
  options_.keep_alive_seconds = 0.3;
  Restart();
  EXPECT_THAT(Get("/health/live"), StartsWith("200"));
  EXPECT_THAT(Connect().Send("GET /").Receive(), StartsWith("408"));
  RawClient trickle = Connect();
  trickle.Send(PostHead(100'000));
  for (; !trickle.HasNews() && patience_.Check().ok(); Sleep(0.02)) trickle.Send(" ");
  EXPECT_THAT(trickle.Receive(), StartsWith("408"));
  EXPECT_EQ(Connect().Receive(), "closed");
  EXPECT_THAT(Get("/health/live"), StartsWith("200"));  // The client connects again.
}

TEST_F(RestServerTest, IdleClientsGiveWay) {
  options_.limits.max_connections = 2;
  Restart();
  RawClient oldest = Connect();
  EXPECT_THAT(oldest.Send("GET /health/live HTTP/1.1\r\n\r\n").Receive(), StartsWith("200"));
  Sleep(0.1);
  RawClient slow = Connect();
  slow.Send(PostHead(13) + "{");
  Sleep(1.2);
  EXPECT_EQ(Post(R"({"inputs": 1})"), R"(200 {"outputs":1.0})");
  EXPECT_EQ(oldest.Receive(), "closed");
  EXPECT_EQ(slow.Send(R"("inputs": 2})").Receive(), R"(200 {"outputs":2.0})");
}

TEST_F(RestServerTest, AnswersHealthChecksUnderOverload) {
  options_.limits.max_calls = 1;
  Restart();
  const std::string held = PostHead(strlen(kHeld)) + kHeld;
  {
    RawClient first = Connect();
    first.Send(held);
    AwaitHeld(1);
    EXPECT_THAT(Post(kHeld), testing::AllOf(StartsWith("429"), HasSubstr("max_calls")));
    EXPECT_EQ(Get("/health/ready"), R"(200 {"ready":true})");
  }
  AwaitHeld(0);  // The client has gone, which cancels its step.

  options_.limits.max_connections = 1;
  Restart();
  RawClient busy = Connect();
  busy.Send(held);
  AwaitHeld(1);
  std::list<RawClient> silent;
  for (int i = 0; i < 2 * ConnectionTable::kSpareConnections; ++i)
    silent.emplace_back(server_->address());
  EXPECT_THAT(Post(kHeld), testing::AllOf(StartsWith("503"), HasSubstr("max_connections")));
  for (const char* path : {"/health/ready", "/v1/models/echo", "/monitoring/prometheus/metrics"})
    EXPECT_THAT(Get(path), StartsWith("200"));
  server_.reset();
  EXPECT_EQ(model_.version->held, 0);
}

TEST_F(RestServerTest, AClientGoesOnAfterItsTimeout) {
  EXPECT_TRUE(FailsWith(client_->Post(kPredict, kHeld, Cancellation(0.05)).status(),
                        kDeadlineExceeded, "timed out"));
  EXPECT_EQ(Post(R"({"inputs": 1})"), R"(200 {"outputs":1.0})");
}

TEST_F(RestServerTest, IsReadyOnlyWithAVersion) {
  model_.is_loaded = false;
  EXPECT_THAT(Get("/health/ready"), StartsWith("503"));
  EXPECT_THAT(Get("/health/live"), StartsWith("200"));
}

TEST_F(RestServerTest, DrainsWhatHasBegun) {
  RawClient running = Connect();
  running.Send(PostHead(strlen(kHeld)) + kHeld);
  AwaitHeld(1);
  RawClient uploading = Connect();
  EXPECT_EQ(uploading.Send(PostHead(13, "Expect: 100-continue\r\n")).Receive(), "100 ");
  const RawClient idle = Connect();

  server_->Drain(Cancellation(0.01));
  auto drained = std::async(std::launch::async, [&] { server_->Drain(patience_); });
  EXPECT_THAT(Get("/health/ready"), StartsWith("503"));
  EXPECT_THAT(Get("/health/live"), StartsWith("200"));
  EXPECT_EQ(Post(kHeld), R"(503 {"error":"the server is stopping"})");
  model_.version->is_released = true;
  EXPECT_EQ(running.Receive(), R"(200 {"outputs":{}})");
  EXPECT_EQ(drained.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  EXPECT_EQ(uploading.Send(R"({"inputs": 1})").Receive(), R"(200 {"outputs":1.0})");
  drained.get();
  Must(patience_.Check());
}

TlsFiles SelfSigned(const std::string& stem, const char* address) {
  EXPECT_EQ(0,
            std::system(Str("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 "
                            "-nodes -subj /CN=test -addext subjectAltName=IP:",
                            address, " -keyout '", stem, ".key' -out '", stem, ".crt' 2>/dev/null")
                            .c_str()));
  return {stem + ".crt", stem + ".key", stem + ".crt"};
}

TEST_F(RestServerTest, VerifiesBothEndsOfTls) {
  const std::string folder = TestFolder();
  const TlsFiles own = SelfSigned(folder + "/own", "127.0.0.1");
  const TlsFiles other = SelfSigned(folder + "/other", "127.0.0.2");
  const auto probe = [&](const TlsFiles& tls) {
    return NewClient(tls)->Get("/health/live", patience_).status();
  };
  options_.tls = own;
  Restart();
  client_ = NewClient(own);
  const std::string text(3 << 20, 'a');
  for (int i = 0; i < 2; ++i) {
    EXPECT_TRUE(Post(Str(R"({"signature_name": "text", "inputs": ")", text, "\"}")) ==
                Str(R"(200 {"outputs":")", text, "\"}"));
  }
  EXPECT_TRUE(absl::IsUnavailable(probe({.authority = own.authority})));
  EXPECT_TRUE(absl::IsUnavailable(probe({other.certificate, other.key, own.authority})));
  EXPECT_TRUE(FailsWith(probe({own.certificate, own.key}), kUnavailable, "verify failed"));
  EXPECT_EQ(Connect().Send("GET /health/live HTTP/1.1\r\n\r\n").Receive(), "closed");

  options_.tls = {other.certificate, other.key};
  Restart();
  EXPECT_TRUE(FailsWith(probe({.authority = other.authority}), kUnavailable, "address mismatch"));
}

}  // namespace
}  // namespace grapnel
