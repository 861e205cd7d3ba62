#include "storage/io/first_bytes.h"

namespace mxpool {

std::string DescribeFirstBytes(std::string_view contents) {
  constexpr size_t kMostBytes = 40;
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  if (contents.empty()) return "it is empty";
  const bool is_short = contents.size() < 8;  // shorter than a .params file's magic number
  std::string text = is_short ? "it may be truncated, and holds only '" : "it starts with '";
  for (const char c : contents.substr(0, kMostBytes)) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte >= ' ' && byte <= '~') {
      text += c;
    } else {
      text += {'\\', 'x', kHexDigits[byte / 16], kHexDigits[byte % 16]};
    }
  }
  return text + "'";
}

}  // namespace mxpool
