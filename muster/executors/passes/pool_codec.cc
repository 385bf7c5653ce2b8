#include "muster/executors/passes/pool_codec.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

// Counts from a peer are bounded, so that adding up those of a whole pool cannot overflow.
constexpr int64_t kMostThreads = std::numeric_limits<int32_t>::max();
constexpr int64_t kLargestCount = int64_t{1} << 48;

// Every message is <numbers, texts, values>, and each field goes to the list for its kind.
class FieldWriter {
 public:
  void Number(int64_t number) { numbers_.push_back(number); }
  void Flag(bool flag) { Number(flag ? 1 : 0); }
  void Text(std::string_view text) { texts_.emplace_back(text); }
  void Part(Value value) { values_.push_back(std::move(value)); }

  void Status(const absl::Status& status) {
    Number(status.raw_code());
    if (!status.ok()) Text(FromAbsl(status.message()));
  }

  Value Finish() && {
    return Value::Tuple({Tensor::Vector<int64_t>(numbers_), Tensor::Vector<std::string>(texts_),
                         Value::Tuple(std::move(values_))});
  }

 private:
  std::vector<int64_t> numbers_;
  std::vector<std::string> texts_;
  std::vector<Value> values_;
};

// After a malformed field it gives zeros, and Finish fails. It refers to the message.
class FieldReader {
 public:
  explicit FieldReader(const Value& message) {
    valid_ = message.is_tuple() && message.elements().size() == 3 &&
             IsTensorOf(message[0], DType::kInt64) && IsTensorOf(message[1], DType::kString) &&
             message[2].is_tuple();
    if (!valid_) return;
    numbers_ = message[0].tensor().values<int64_t>();
    texts_ = message[1].tensor().values<std::string>();
    values_ = message[2].elements();
  }

  int64_t Number() { return Next(numbers_); }
  bool Flag() { return NumberUpTo(1) == 1; }
  std::string Text() { return Next(texts_); }
  Value Part() { return Next(values_); }

  int64_t NumberUpTo(int64_t most) {
    const int64_t number = Number();
    Expect(number >= 0 && number <= most);
    return valid_ ? number : 0;
  }

  // The length of a list, of which each item has at least one field.
  int64_t Count() {
    return NumberUpTo(std::ssize(numbers_) + std::ssize(texts_) + std::ssize(values_));
  }

  absl::Status Status() {
    const int64_t code = NumberUpTo(static_cast<int>(absl::StatusCode::kUnauthenticated));
    return code == 0 ? absl::OkStatus() : absl::Status(static_cast<absl::StatusCode>(code), Text());
  }

  void Expect(bool condition) { valid_ &= condition; }

  template <typename T>
  absl::StatusOr<T> Finish(T result) const {
    if (valid_ && numbers_.empty() && texts_.empty() && values_.empty()) return result;
    return InvalidArgument("a message between a pool and its worker is malformed");
  }

 private:
  static bool IsTensorOf(const Value& value, DType dtype) {
    return value.is_tensor() && value.tensor().dtype() == dtype;
  }

  template <typename T>
  T Next(std::span<const T>& items) {
    Expect(!items.empty());
    return valid_ ? std::exchange(items, items.subspan(1))[0] : T();
  }

  std::span<const int64_t> numbers_;
  std::span<const std::string> texts_;
  std::span<const Value> values_;
  bool valid_;
};

void WriteRoute(FieldWriter& out, const Route& route) {
  out.Number(route.depth);
  out.Number(std::ssize(route.excluded));
  for (const int64_t id : route.excluded) out.Number(id);
}

Route ReadRoute(FieldReader& in) {
  Route route{.depth = in.NumberUpTo(kLargestCount)};
  for (int64_t n = in.Count(); n > 0; --n) route.excluded.push_back(in.Number());
  return route;
}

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
  for (int64_t n = in.Count(); n > 0; --n) version.workers.insert(in.Text());
  in.Expect(!version.workers.empty());
  return version;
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

}  // namespace

Value EncodeInquiry(const Inquiry& inquiry) {
  FieldWriter out;
  WriteRoute(out, inquiry.route);
  out.Part(inquiry.locate);
  out.Number(std::ssize(inquiry.identify));
  for (const Value& input : inquiry.identify) out.Part(input);
  return std::move(out).Finish();
}

absl::StatusOr<Inquiry> DecodeInquiry(const Value& encoded) {
  FieldReader in(encoded);
  Inquiry inquiry{.route = ReadRoute(in), .locate = in.Part()};
  in.Expect(inquiry.locate.is_tuple());
  for (int64_t n = in.Count(); n > 0; --n) inquiry.identify.push_back(in.Part());
  return in.Finish(std::move(inquiry));
}

Value EncodeSurvey(const Survey& survey) {
  FieldWriter out;
  out.Number(std::ssize(survey.by_numerics));
  for (const auto& [numerics, workers] : survey.by_numerics) {
    out.Text(numerics);
    out.Number(std::min(workers.threads, kMostThreads));
    out.Text(std::string(workers.copies.begin(), workers.copies.end()));
  }
  WriteVersions(out, survey.versions);
  out.Text(survey.absent);
  out.Flag(survey.awaits_answer);
  out.Status(survey.failure);
  return std::move(out).Finish();
}

absl::StatusOr<Survey> DecodeSurvey(const Value& encoded, size_t located_members) {
  FieldReader in(encoded);
  Survey survey;
  for (int64_t n = in.Count(); n > 0; --n) {
    Survey::Workers& workers = survey.by_numerics[in.Text()];
    workers.threads = in.NumberUpTo(kMostThreads);
    const std::string copies = in.Text();
    in.Expect(copies.size() == located_members);
    workers.copies.assign(copies.begin(), copies.end());
  }
  survey.versions = ReadVersions(in);
  survey.absent = in.Text();
  survey.awaits_answer = in.Flag();
  survey.failure = in.Status();
  return in.Finish(std::move(survey));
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

Value EncodeDelegation(const Delegation& delegation) {
  FieldWriter out;
  WriteRoute(out, delegation.route);
  out.Text(delegation.numerics);
  out.Flag(delegation.measures_traffic);
  out.Flag(delegation.identifies_inputs);
  return std::move(out).Finish();
}

absl::StatusOr<Delegation> DecodeDelegation(const Value& encoded) {
  FieldReader in(encoded);
  return in.Finish(Delegation{ReadRoute(in), in.Text(), in.Flag(), in.Flag()});
}

Value EncodeReport(const RangeReport& report) {
  FieldWriter out;
  out.Text(report.numerics);
  out.Number(report.coordinator);
  out.Number(report.aggregated.elements);
  out.Number(report.aggregated.bytes);
  WriteVersions(out, report.inputs);
  return std::move(out).Finish();
}

absl::StatusOr<RangeReport> DecodeReport(const Value& encoded) {
  FieldReader in(encoded);
  return in.Finish(RangeReport{in.Text(),
                               in.Number(),
                               {in.NumberUpTo(kLargestCount), in.NumberUpTo(kLargestCount)},
                               ReadVersions(in)});
}

}  // namespace muster::internal
