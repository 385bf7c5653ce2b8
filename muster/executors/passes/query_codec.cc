#include "muster/executors/passes/query_codec.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace muster::internal {
namespace {

void WriteVersion(FieldWriter& out, const InputVersions::Version& version) {
  out.Flag(version.present);
  out.Status(version.content.status());
  if (version.content.ok()) {
    out.Number(std::bit_cast<int64_t>(version.content->high));
    out.Number(std::bit_cast<int64_t>(version.content->low));
  }
  out.Number(std::ssize(version.workers));
  for (const std::string& worker : version.workers) out.Text(worker);
}

InputVersions::Version ReadVersion(FieldReader& in) {
  InputVersions::Version version{.present = in.Flag()};
  if (absl::Status status = in.Status(); status.ok()) {
    version.content =
        Digest{std::bit_cast<uint64_t>(in.Number()), std::bit_cast<uint64_t>(in.Number())};
  } else {
    version.content = std::move(status);
  }
  for (int64_t n = in.Count(); n > 0; --n) version.workers.emplace(in.Text());
  in.Expect(!version.workers.empty());
  return version;
}

}  // namespace

void WriteRoute(FieldWriter& out, const Route& route) {
  out.Number(route.depth);
  out.Number(std::ssize(route.excluded));
  for (const int64_t id : route.excluded) out.Number(id);
}

Route ReadRoute(FieldReader& in) {
  Route route{.depth = in.NumberUpTo(kLargestPeerCount)};
  for (int64_t n = in.Count(); n > 0; --n) route.excluded.push_back(in.Number());
  return route;
}

void WriteVersions(FieldWriter& out, const InputVersions& versions) {
  out.Number(std::ssize(versions.entries()));
  for (const auto& [key, entry] : versions.entries()) {
    out.Part(entry.input);
    out.Number(std::ssize(entry.versions));
    for (const InputVersions::Version& version : entry.versions) WriteVersion(out, version);
  }
}

InputVersions ReadVersions(FieldReader& in) {
  InputVersions versions;
  for (int64_t inputs = in.Count(); inputs > 0; --inputs) {
    const Value input = in.Part();
    for (int64_t n = in.Count(); n > 0; --n) versions.Add(input, ReadVersion(in));
  }
  return versions;
}

Value EncodeQuery(const WorkerQuery& query) {
  FieldWriter out;
  WriteRoute(out, query.route);
  out.Part(query.locate);
  out.Number(std::ssize(query.identify));
  for (const Value& input : query.identify) out.Part(input);
  return std::move(out).Finish();
}

absl::StatusOr<WorkerQuery> DecodeQuery(const Value& encoded) {
  FieldReader in(encoded);
  WorkerQuery query{.route = ReadRoute(in), .locate = in.Part()};
  in.Expect(query.locate.is_tuple());
  for (int64_t n = in.Count(); n > 0; --n) query.identify.push_back(in.Part());
  return in.Finish(std::move(query));
}

Value EncodeWorkerInfo(const WorkerInfo& info) {
  FieldWriter out;
  out.Number(std::ssize(info.by_numerics));
  for (const auto& [numerics, workers] : info.by_numerics) {
    out.Text(numerics);
    out.Number(std::min(workers.threads, kMostPeerThreads));
    out.Text(std::string(workers.copies.begin(), workers.copies.end()));
  }
  WriteVersions(out, info.versions);
  out.Text(info.absent);
  out.Flag(info.awaits_answer);
  out.Status(info.failure);
  return std::move(out).Finish();
}

absl::StatusOr<WorkerInfo> DecodeWorkerInfo(const Value& encoded, size_t located_members) {
  FieldReader in(encoded);
  WorkerInfo info;
  for (int64_t n = in.Count(); n > 0; --n) {
    WorkerInfo::Workers& workers = info.by_numerics[std::string(in.Text())];
    workers.threads = in.NumberUpTo(kMostPeerThreads);
    const std::string_view copies = in.Text();
    in.Expect(copies.size() == located_members);
    workers.copies.assign(copies.begin(), copies.end());
  }
  info.versions = ReadVersions(in);
  info.absent = in.Text();
  info.awaits_answer = in.Flag();
  info.failure = in.Status();
  return in.Finish(std::move(info));
}

Value EncodeVersions(const InputVersions& versions) {
  FieldWriter out;
  WriteVersions(out, versions);
  return std::move(out).Finish();
}

absl::StatusOr<InputVersions> DecodeVersions(const Value& encoded) {
  FieldReader in(encoded);
  return in.Finish(ReadVersions(in));
}

}  // namespace muster::internal
