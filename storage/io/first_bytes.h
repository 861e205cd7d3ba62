#pragma once

#include <string>
#include <string_view>

namespace mxpool {

// Returns "it starts with '...'", which helps a user to recognise a file of the wrong kind.
std::string DescribeFirstBytes(std::string_view contents);

}  // namespace mxpool
