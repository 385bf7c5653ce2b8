// Makes the inputs that fuzzing starts from, and keeps the targets working.
#include <netinet/in.h>
#include <sys/socket.h>

#include <filesystem>
#include <map>
#include <set>

#include "muster/base/support/files/file_system.h"
#include "muster/builder/builder.h"
#include "muster/data/support/npy.h"
#include "muster/data/support/npz.h"
#include "muster/data/support/safetensors.h"
#include "muster/learning/fedavg.h"
#include "muster/rpc/support/address.h"
#include "muster/serialization/wire.h"
#include "tests/fuzz/targets.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

// By target. Each is an input that Muster accepts.
using Seeds = std::map<std::string, std::vector<std::string>, std::less<>>;

std::string Read(const fs::path& path) { return Must(internal::ReadWholeFile(path)); }

void AddMessages(Seeds& seeds) {
  seeds["type-text"] = {"(<a=float32[?,3],str*> -> {<int64,b='bool'(shape=None)>}@CLIENTS)",
                        "( -> uint8@SERVER)"};
  for (const std::string& text : seeds["type-text"])
    seeds["type"].push_back(Must(SerializeTypeProto(Must(Type::Parse(text)))));
  seeds["device"] = {"/job:worker/replica:0/task:1/device:CPU:0", "/job:*/gpu:2"};
  seeds["example"] = {
      "\n*\n\r\n\1f\x12\b\x12\6\n\4\0\0\x80?\n\v\n\1i\x12\6\x1a\4\n\2\1\2\n\f\n\1s\x12\7\n\5\n\3abc"s};

  const FedAvg fedavg = Must(BuildFedAvg(Must(StandardClassifier("softmax")), {{2, 2}, 2}));
  const Computation sum =
      Must(Build("{int32}@CLIENTS", [](const Expr& x) { return FederatedSum(x); }));
  for (const Computation& computation : {sum, fedavg.round, fedavg.count_correct})
    seeds["computation"].push_back(Must(SerializeComputation(computation)));
  const Value tuple = Value::Tuple({Tensor::Vector({1.5F, 2.0F}), "text", true}, {"a", "", "c"});
  const Value sequence = Must(Sequence::FromSlices(Tensor::Vector({1, 2, 3}), 2));
  for (const Dialect dialect : {Dialect::kMuster, Dialect::kTff87, Dialect::kTff85}) {
    for (const Value& value : {tuple, sequence, Value(sum), Value::AtClients({tuple, tuple})})
      seeds["value"].push_back(Must(SerializeValue(value, dialect)));
  }
  seeds["rpc"] = RpcSeeds();
  seeds["cluster"] = ClusterSeeds();
}

// The first case of each op, and each whole graph.
void AddGraphs(Seeds& seeds) {
  std::set<std::string> ops;
  for (const std::string& family : GoldenFamilies()) {
    for (const GoldenCase& golden : ReadGoldenCases(family)) {
      if (!golden.error.empty() || (!golden.op.empty() && !ops.insert(golden.op).second)) continue;
      seeds["kernels"].push_back(KernelInput(golden));
      if (seeds["kernels"].size() % 16 == 1) seeds["graph"].push_back(seeds["kernels"].back());
    }
  }
}

void AddTables(Seeds& seeds) {
  // The first byte of a table's input chooses the flags.
  seeds["csv"] = {
      "\0x,z,label\n1.5,red,a\n2,blue,b\n-3e2,red,a\n4,blue,b\n"s,
      "\x0e\uFEFFTitle\r\n\r\nc;x;y\r\n\"é\"\"\";1.234,5;1\r\nb;(€2);0\r\nb;NA;1\r\nTotal;;",
      "\0sep=|\n1|2|0\n3|4|1\n"s};
  const Tensor numbers = Must(Tensor::Vector({1.0, 2.0, 3.0, 5.0}).Reshaped({2, 2}));
  const Tensor images = Must(Tensor::Vector<uint8_t>({1, 200, 3, 4}).Reshaped({2, 2, 1}));
  const Tensor names = Tensor::Vector<std::string>({"é", "bc"});
  const Tensor labels = Tensor::Vector({0, 1});
  for (const Tensor& array : {numbers, images, names})
    seeds["npy"].push_back(Must(internal::EncodeNpy(array)));
  const ScratchFolder scratch;
  Must(internal::WriteSafetensors({Value::Tuple({numbers, labels}, {"w", "n"}), {{"format", "pt"}}},
                                  scratch / "weights"));
  seeds["safetensors"].push_back(Read(scratch / "weights"));
  for (const Value& arrays :
       {Value::Tuple({numbers, names, labels}, {"x", "c", "y"}),
        Value::Tuple({images, labels, names, images, labels},
                     {"x_train", "y_train", "c_train", "x_test", "y_test"})}) {
    Must(internal::WriteNpz(arrays, scratch / "arrays"));
    seeds["npz"].push_back("\4" + Read(scratch / "arrays"));
    std::string& unpacked = seeds["npz-arrays"].emplace_back("\4");
    for (size_t i = 0; i < arrays.elements().size(); ++i)
      unpacked +=
          Concat("==", arrays.names()[i], "=", Must(internal::EncodeNpy(arrays[i].tensor())));
  }
}

void AddSiteFiles(Seeds& seeds) {
  const std::string digest(64, '0');
  seeds["policy"] = {
      Concat("min_rows = 25\napproved = ['", digest, "']\nerror_details = true\n"),
      "secure_aggregation = true\n[privacy]\nclip = 1\nnoise_multiplier = 8.0\nepsilon = 8e0\n"};
  const std::string log = Read("tests/sites/state-1/audit.jsonl");
  seeds["audit-log"] = {log, log.substr(0, log.find(",\"hash\""))};
  const int64_t version = 1;
  const Tensor words = Tensor::Vector<std::string>({"It reads."});
  seeds["site-state"] = {
      Must(SerializeValue(Value::Tuple({version, digest, "pending", "hub", "noon", words}))),
      Must(SerializeValue(Value::Tuple({version, 0.25})))};
}

Seeds MakeSeeds() {
  Seeds seeds;
  AddMessages(seeds);
  AddGraphs(seeds);
  AddTables(seeds);
  AddSiteFiles(seeds);
  for (const char* name : {"records", "records.gz", "records.z"})
    seeds["tfrecord"].push_back(Read(fs::path("tests/oracle/data") / name));
  seeds["tensor-bundle"] = {Read("tests/oracle/data/bundles/dtypes.index") +
                            "==" + Read("tests/oracle/data/bundles/dtypes.data-00000-of-00001")};
  const std::string checkpoint = Read("tests/learning/format-1/round-000003.checkpoint");
  seeds["checkpoint"] = {checkpoint,
                         checkpoint.substr(checkpoint.find('\n', checkpoint.find('\n') + 1) + 1)};
  seeds["site-frames"] = SiteSeeds();
  seeds["site-data"] = SiteDataSeeds();
  seeds["secure-message"] = SecureMessageSeeds();
  seeds["secure-sum"] = SecureSumSeeds();
  seeds["secure-files"] = {Read("tests/sites/secure/format-1/unmasked-sums.txt"),
                           Read("tests/sites/secure/peers.pem")};
  seeds["saved-value"] = {Read("tests/serialization/data/version_1.muster")};
  seeds["idx"] = {"\0\0\x0B\2\0\0\0\2\0\0\0\1\1\2\xFF\xFE"s};
  return seeds;
}

TEST_CASE("each target accepts its seeds, and survives changes to them and its past findings") {
  Seeds seeds = MakeSeeds();
  const absl::Duration brief = absl::Milliseconds(20);
  for (const FuzzTarget& target : AllFuzzTargets()) {
    CAPTURE(target.name);
    const std::vector<std::string>& inputs = seeds[std::string(target.name)];
    CHECK_FALSE(inputs.empty());
    for (size_t i = 0; i < inputs.size(); i += 1 + inputs.size() / 40) {
      CAPTURE(i);
      Must(target.run(inputs[i], absl::Minutes(2)));
      target.run(inputs[i].substr(0, inputs[i].size() / 2), brief).IgnoreError();
    }
    if (target.mutate != nullptr) CHECK(target.mutate(inputs[0], 1) != target.mutate(inputs[0], 2));
    const fs::path findings = fs::path("tests/fuzz/findings") / target.name;
    if (!fs::exists(findings)) continue;
    for (const fs::path& finding : Must(internal::ListFolder(findings)))
      target.run(Read(finding), brief).IgnoreError();
  }
}

TEST_CASE("a site's file keeps its promises whichever digit of a request is changed") {
  int answered = 0;
  int refused = 0;
  for (const std::string& seed : SiteDataSeeds()) {
    for (size_t at = seed.find_first_of("0123456789"); at != seed.npos;
         at = seed.find_first_of("0123456789", at + 1)) {
      for (const char* number : {"0", "1", "2", "4", "-1", "1e300", "99999999999", "1,1", ""}) {
        const std::string input = std::string(seed).replace(at, 1, number);
        ++(SiteDataTarget().run(input, absl::Minutes(2)).ok() ? answered : refused);
      }
    }
  }
  CHECK(answered > 50);
  CHECK(refused > 50);
}

TEST_CASE("the cluster target dials no peer, not even one that a worker would") {
  const internal::Socket peer(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  REQUIRE(bind(peer.descriptor(), generic, size) == 0);
  REQUIRE(listen(peer.descriptor(), 1) == 0);
  REQUIRE(getsockname(peer.descriptor(), generic, &size) == 0);
  const std::string name = Concat("127.0.0.1:", ntohs(address.sin_port));
  for (const std::string& input : ClusterInputsThatName(name)) {
    CHECK_ERROR(ClusterTarget().run(input, absl::Minutes(2)), kUnavailable,
                "the fuzzer does not dial " + name);
  }
  CHECK(accept(peer.descriptor(), nullptr, nullptr) == -1);
}

TEST_CASE("a few bytes cannot make a task name millions of devices") {
  const auto join = [](int tasks, int cpus) {
    return ClusterTarget().run(ClusterInputWithDevices(tasks, cpus), absl::Minutes(2));
  };
  Must(join(152, 434));  // 151 * 434 + 2 is the limit.
  CHECK_ERROR(join(256, 257), kResourceExhausted, "65536 devices");
}

TEST_CASE("write the seeds into a folder for each target", "[.][seeds]") {
  const char* const root = std::getenv("MUSTER_FUZZ_CORPUS");
  REQUIRE(root != nullptr);
  for (const auto& [target, inputs] : MakeSeeds()) {
    const fs::path folder = fs::path(root) / target;
    Must(internal::MakeFolder(folder));
    for (const std::string& input : inputs) {
      Must(internal::WriteWholeFile(folder / Digest::Of(input).ToString(), {input},
                                    internal::Durability::kCached));
    }
  }
}

}  // namespace
}  // namespace muster::testing
