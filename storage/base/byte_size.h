#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "storage/base/api.h"

namespace mxpool {

// Reads "4096", "256MiB", "1.5 GB" (10^9) or "80%" (of `whole`), in any letter case.
MXPOOL_API size_t ParseByteSize(std::string_view text, size_t whole);

// "512 bytes", "256 MiB", "11.17 GiB".
MXPOOL_API std::string FormatBytes(size_t bytes);

// "256 MiB (268435456 bytes)".
std::string FormatBytesExactly(size_t bytes);

}  // namespace mxpool
