// The standard resolver of data references: files under a folder.
#pragma once

#include <memory>
#include <string>

#include "muster/executors/data_resolver.h"

namespace muster {

// A reference's URI is a path under `root`, and its type says what lies there:
//
//   a tensor     a file in NumPy's or the IDX format; ".npy" may be left off the path
//   a tuple      a folder with an entry for each element, by its name or else its position
//   a sequence   the same as for its element, with a further first axis along which elements lie.
//                If the URI ends in "#batch=N", each element is N rows, and the last may be fewer.
//
// Before any "#batch=N", the path may be followed by one of these:
//
//   #digest=HEX  Resolve fails with FAILED_PRECONDITION unless Identify gives this digest.
//   #digests     Each tensor is the digest of its file, as an int64[2], in place of the content.
//
// Identify digests the bytes of the files that Resolve would read.
//
// A path that leaves the root, by ".." or by a link, gives PERMISSION_DENIED, and a missing one
// NOT_FOUND. With an empty root it holds nothing. It keeps no data in memory, and
// reads a file again for its digest only if the file has changed.
std::shared_ptr<const DataResolver> MakeFileResolver(std::string root);

}  // namespace muster
