// What the parts of mxpool._core share. The package's Python code is its only caller.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python_bindings/module/casters.h"
#include "python_bindings/module/gil.h"

namespace mxpool::python {

namespace nb = nanobind;

using WithoutGil = nb::call_guard<ReleaseGil>;

// Binds a function that runs without the GIL, as any must that computes or takes a pool's lock.
template <typename Scope, typename Function>
void Bind(Scope& scope, const char* name, Function function) {
  scope.def(name, function, WithoutGil());
}

// For a DLPack consumer, which keeps the values alive.
nb::object CapsuleOf(const DenseArray& values);

void BindStorage(nb::module_& module);
void BindArrays(nb::module_& module);
void BindFunctions(nb::module_& module);
void BindOperators(nb::module_& module);
void BindGraphs(nb::module_& module);
void BindInference(nb::module_& module);
void BindFiles(nb::module_& module);
void BindPickling(nb::module_& module);
void BindInterop(nb::module_& module);
void BindSearch(nb::module_& module);
void BindTraining(nb::module_& module);
void BindWideLoss(nb::module_& module);
void BindCustom(nb::module_& module);
void BindCapsules(nb::module_& module);
void BindFrameworks(nb::module_& module);
void BindNodes(nb::module_& module);
void BindTextList(nb::module_& module);

}  // namespace mxpool::python
