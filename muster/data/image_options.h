// What a user may say about a folder of PNG or JPEG files. Plain data.
#pragma once

#include <cstdint>
#include <optional>

namespace muster {

struct ImageOptions {
  struct Size {
    int64_t height = 0;
    int64_t width = 0;
    friend auto operator<=>(const Size&, const Size&) = default;
  };

  // Every image is stretched to this size. By default it is the commonest size of the training
  // images; if a side of that is over 128, it is shrunk so that its longer side is 64.
  std::optional<Size> size;
  // 1 or 3. By default 1 if all the training images are stored as grey.
  std::optional<int64_t> channels;
};

}  // namespace muster
