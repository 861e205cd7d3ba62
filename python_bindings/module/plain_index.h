#pragma once

#include <Python.h>

#include <optional>

#include "ops/families/indexing/selection.h"

namespace mxpool::python {

// Spells out the commonest keys, in a tenth of the time that nd/_indexing.py takes: integers and
// slices, or slices and one short list or NumPy vector. Gives nullopt for any other key, and
// for a wrong one, which that module then describes. Needs the GIL.
std::optional<Selection> PlainSelection(const Shape& shape, PyObject* key);

}  // namespace mxpool::python
