// Each parser that we wrote, as a function of any bytes. It may throw mxpool's errors, and no
// other.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace mxpool::fuzz {

using Parser = void (*)(std::string_view bytes);

const std::map<std::string, Parser>& Parsers();

// False if the parser refused the bytes.
bool Accepts(Parser parser, std::string_view bytes);

}  // namespace mxpool::fuzz
