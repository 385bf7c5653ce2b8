#include "muster/sites/site_value.h"

#include "tests/support/status.h"

namespace muster {
namespace {

using testing::Must;

TEST_CASE("data in memory describes itself, and is read only as it is") {
  const Value doses = Tensor::Vector<float>({1, 2, 3});
  const auto data = Must(MakeSiteData(doses, 3));
  CHECK(data->description().columns == Must(doses.GetType()));
  CHECK(data->description().rows == 3);

  const Computation::Data reference = *SiteReference("west").computation().As<Computation::Data>();
  CHECK(SiteOfReference(reference) == "west");
  CHECK(Must(data->Resolve(reference, std::nullopt, {})) == doses);
  CHECK_ERROR(data->Explain(reference, Type::Tensor(DType::kInt32)), kInvalidArgument, "int32");
  CHECK_ERROR(data->Explain({.uri = "site:west/age"}, {}), kInvalidArgument, "one value");
  CHECK_ERROR(MakeSiteData(Value::AtServer(doses), 3), kInvalidArgument, "placement");
}

}  // namespace
}  // namespace muster
