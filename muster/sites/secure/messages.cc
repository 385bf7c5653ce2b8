#include "muster/sites/secure/messages.h"

#include <algorithm>
#include <utility>

#include "muster/base/status.h"
#include "muster/executors/support/passes/message_fields.h"
#include "muster/sites/link/identity.h"

namespace muster::internal {
namespace {

void Write(FieldWriter& out, const std::string& text) { out.Text(text); }
void Read(FieldReader& in, std::string& text) { text = in.Text(); }

void Write(FieldWriter& out, const Tensor& tensor) { out.Part(tensor); }
void Read(FieldReader& in, Tensor& tensor) {
  Value part = in.Part();
  if (in.Expect(part.is_tensor())) tensor = std::move(part).TakeTensor();
}

void Write(FieldWriter& out, const Integers& integers) {
  out.Number(std::ssize(integers));
  for (const Tensor& integer : integers) Write(out, integer);
}
void Read(FieldReader& in, Integers& integers) {
  integers.resize(in.Count());
  for (Tensor& integer : integers) Read(in, integer);
}

void Write(FieldWriter& out, const SecretShare& share) {
  out.Text(std::string(share.begin(), share.end()));
}
void Read(FieldReader& in, SecretShare& share) {
  const std::string_view bytes = in.Text();
  if (in.Expect(bytes.size() == share.size())) std::ranges::copy(bytes, share.begin());
}

void Write(FieldWriter& out, const Advertisement& site) {
  for (const std::string& text :
       {site.name, site.subject, site.cipher_key, site.mask_key, site.signature}) {
    out.Text(text);
  }
  out.Number(site.threshold);
}
void Read(FieldReader& in, Advertisement& site) {
  for (std::string* const text :
       {&site.name, &site.subject, &site.cipher_key, &site.mask_key, &site.signature}) {
    *text = in.Text();
  }
  site.threshold = in.NumberUpTo(kMostMaskingSites);
  in.Expect(CheckSiteName(site.name).ok());
}

void Write(FieldWriter& out, const MaskingRoster& roster) {
  out.Number(std::ssize(roster));
  for (const Advertisement& site : roster) Write(out, site);
}
void Read(FieldReader& in, MaskingRoster& roster) {
  roster.resize(in.NumberUpTo(kMostMaskingSites));
  for (Advertisement& site : roster) Read(in, site);
}

void Write(FieldWriter& out, const SiteSet& sites) {
  out.Number(std::ssize(sites));
  for (const int site : sites) out.Number(site);
}
void Read(FieldReader& in, SiteSet& sites) {
  for (int64_t n = in.NumberUpTo(kMostMaskingSites); n > 0; --n) {
    in.Expect(sites.insert(in.NumberUpTo(kMostMaskingSites - 1)).second);
  }
}

template <typename T>
void Write(FieldWriter& out, const BySite<T>& items) {
  Write(out, SitesIn(items));
  for (const auto& [site, item] : items) Write(out, item);
}
template <typename T>
void Read(FieldReader& in, BySite<T>& items) {
  SiteSet sites;
  Read(in, sites);
  for (const int site : sites) Read(in, items[site]);
}

void Write(FieldWriter& out, const Unmasking& unmasking) {
  Write(out, unmasking.shares);
  Write(out, Tensor::Vector<int16_t>(unmasking.exponents));
}
void Read(FieldReader& in, Unmasking& unmasking) {
  Read(in, unmasking.shares);
  Tensor exponents;
  Read(in, exponents);
  if (!in.Expect(exponents.dtype() == DType::kInt16)) return;
  const std::span<const int16_t> values = exponents.values<int16_t>();
  unmasking.exponents.assign(values.begin(), values.end());
}

}  // namespace

template <typename Message>
Value EncodeMessage(const Message& message) {
  FieldWriter out;
  Write(out, message);
  return std::move(out).Finish();
}

template <typename Message>
absl::StatusOr<Message> DecodeMessage(Value encoded) {
  FieldReader in(std::move(encoded));
  Message message;
  Read(in, message);
  absl::StatusOr<Message> decoded = in.Finish(std::move(message));
  if (!decoded.ok()) return InvalidArgument("a message of a secure sum is malformed");
  return decoded;
}

#define MUSTER_SECURE_MESSAGE(Message)          \
  template Value EncodeMessage(const Message&); \
  template absl::StatusOr<Message> DecodeMessage(Value)

MUSTER_SECURE_MESSAGE(Advertisement);
MUSTER_SECURE_MESSAGE(MaskingRoster);
MUSTER_SECURE_MESSAGE(Texts);
MUSTER_SECURE_MESSAGE(Integers);
MUSTER_SECURE_MESSAGE(SiteSet);
MUSTER_SECURE_MESSAGE(std::string);
MUSTER_SECURE_MESSAGE(Unmasking);

}  // namespace muster::internal
