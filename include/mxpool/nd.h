// Lazy arrays and their functions, and the same under MXNet's names:
//
//   Array out = Invoke("Embedding", {ids, weight}, {{"input_dim", "9"}, {"output_dim", "50"}})[0];
//   Array ten = Invoke("slice", {out}, {{"begin", "(1, 0)"}, {"end", "(2, 10)"}})[0];
//   std::vector<float> values = ten.ToVector<float>();  // computes ten values
#pragma once

#include <map>
#include <string>
#include <vector>

#include "mxpool/functions.h"

namespace mxpool::nd {

// Runs an operator of mx.nd. Its settings are spelled as in Python: "3", "True", "(1, None)".
MXPOOL_API std::vector<Array> Invoke(const std::string& name, const std::vector<Array>& inputs,
                                     const std::map<std::string, std::string>& settings = {});

// Loads a .params file onto the host. The keys are the arrays' names, or "0", "1" and so on if the
// file has none. Large arrays are mapped from the file, not copied.
MXPOOL_API std::map<std::string, Array> Load(const std::string& path);

}  // namespace mxpool::nd
