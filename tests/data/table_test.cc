#include "muster/data/support/table.h"

#include "tests/support/files.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

TEST_CASE("a table's rows become examples, scaled by the training rows alone") {
  const ScratchFolder folder;
  WriteBytes(folder / "pets.csv",
             "size,fur,label\n1,long,cat\n,long,cat\n3,short,dog\n9,short,cat\n");
  internal::DataTable table = Must(internal::ReadTable(folder / "pets.csv", {}));
  CHECK(Must(ScreenTable(table, {.missing = TableOptions::Missing::kDrop})) ==
        std::vector<int64_t>{0, 2, 3});
  const internal::EncodedTable encoded = Must(EncodeTable(table, {2, 0, 3}, {0, 2}, {}));
  CHECK(encoded.examples.Columns().ToString() == "<x=[[1,0,1],[-1,1,0],[7,0,1]],y=[1,0,0]>");
  CHECK(encoded.classes == 2);
  CHECK(encoded.encoding.ToString() ==
        "<classes=['cat','dog'],features=['size','fur=long','fur=short'],offset=[2,0,0],scale=[1,1,"
        "1]>");
}

TEST_CASE("a fault in a table names the file, the row and the column") {
  const ScratchFolder folder;
  const std::string path = folder / "pets.csv";
  CHECK_ERROR(internal::ReadTable(path, {}), kNotFound, path);
  WriteBytes(path, "size,label\n1,cat\n2,dog\nbig,cat\n4,dog\n");
  CHECK_ERROR(internal::ReadTable(path, {}), kInvalidArgument, path, "row 4, column 'size'");
}

}  // namespace
}  // namespace muster::testing
