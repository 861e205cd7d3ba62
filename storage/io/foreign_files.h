#pragma once

#include <string>
#include <string_view>

namespace mxpool {

// What a file that is not of the expected kind seems to be, and what to do about it: "it is ...".
std::string DescribeForeignFile(std::string_view contents);

}  // namespace mxpool
