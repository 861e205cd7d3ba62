#include "storage/base/error.h"

#include <locale>
#include <sstream>

namespace mxpool {

std::string detail::JoinParts(std::initializer_list<TextPart> parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  for (const TextPart& part : parts) part.print(text, part.value);
  return text.str();
}

}  // namespace mxpool
