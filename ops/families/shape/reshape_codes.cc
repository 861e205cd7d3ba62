#include "ops/families/shape/reshape_codes.h"

#include <algorithm>
#include <optional>

#include "storage/base/error.h"

namespace mxpool {

Shape ApplyReshapeCodes(const Shape& input, std::vector<int64_t> codes, bool reverse) {
  const std::vector<int64_t> given = codes;
  const auto refuse = [&](const char* why) {
    return InvalidArgument(StrCat("cannot reshape an array of shape ", input, " into ",
                                  FormatTuple(given.data(), given.data() + given.size()), ": ",
                                  why));
  };
  std::vector<int64_t> source(input.begin(), input.end());
  if (reverse) {
    std::reverse(source.begin(), source.end());
    std::reverse(codes.begin(), codes.end());
  }
  size_t used = 0;
  const auto next_dim = [&] {
    if (used >= source.size()) throw refuse("it refers to more axes than the array has");
    return source[used++];
  };

  std::vector<int64_t> dims;
  std::optional<size_t> inferred;
  for (size_t i = 0; i < codes.size(); ++i) {
    const int64_t code = codes[i];
    if (code == 0) {
      dims.push_back(next_dim());
    } else if (code == -2) {
      while (used < source.size()) dims.push_back(next_dim());
    } else if (code == -3) {
      const int64_t first = next_dim();
      dims.push_back(first * next_dim());
    } else if (code == -4) {
      if (i + 2 >= codes.size()) throw refuse("-4 must be followed by two entries");
      const int64_t dim = next_dim();
      const int64_t first = codes[++i];
      const int64_t second = codes[++i];
      const int64_t known = first == -1 ? second : first;
      const int64_t other = first == -1 ? first : second;
      if (known <= 0 || dim % known != 0 || (other != -1 && other != dim / known)) {
        throw refuse("the two entries after -4 do not multiply to the dimension that they split");
      }
      dims.push_back(first == -1 ? dim / known : known);
      dims.push_back(first == -1 ? known : dim / known);
    } else if (code < -4) {
      throw refuse("the only negative entries are -1, -2, -3 and -4");
    } else {
      if (code == -1 && inferred) throw refuse("only one dimension can be inferred");
      if (code == -1) inferred = dims.size();
      dims.push_back(code == -1 ? 1 : code);
      ++used;
    }
  }
  if (inferred) {
    const int64_t known = Shape(dims).size();
    if (known == 0 || input.size() % known != 0) throw refuse("no whole number fits the -1");
    dims[*inferred] = input.size() / known;
  }
  if (reverse) std::reverse(dims.begin(), dims.end());
  return Shape(dims);
}

}  // namespace mxpool
