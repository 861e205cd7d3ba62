// The pools as other libraries' storage, and the command's side of a job.
#include "python_bindings/module/bindings.h"
#include "storage/base/caller.h"
#include "storage/frameworks/budget.h"
#include "storage/frameworks/client.h"
#include "storage/frameworks/environment.h"
#include "storage/frameworks/spill_files.h"
#include "storage/job/census.h"
#include "storage/job/job.h"
#include "storage/job/overseer.h"
#include "storage/mxnet/backend.h"

namespace mxpool::python {
namespace {

nb::dict ToDict(const ClientStats& stats) {
  nb::dict fields;
  fields["num_allocs"] = stats.num_allocs;
  fields["num_stale_frees"] = stats.num_stale_frees;
  fields["in_use"] = stats.in_use;
  fields["spilled"] = stats.spilled;
  fields["peak_spilled"] = stats.peak_spilled;
  return fields;
}

// The ledger's texts quote paths, and are cut at a number of bytes.
nb::bytes AsBytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

void BindOverseer(nb::module_& module) {
  using Path = std::filesystem::path;
  using Sample = Overseer::Sample;
  module.attr("job_variable") = Job::kVariable;
  nb::class_<Sample>(module, "Sample")
      .def_ro("device", &Sample::device)
      .def_ro("budget", &Sample::budget)
      .def_ro("in_use", &Sample::in_use)
      .def_ro("committed", &Sample::committed)
      .def_ro("spilled", &Sample::spilled)
      .def_ro("unpooled", &Sample::unpooled);
  nb::class_<Overseer>(module, "Overseer")
      .def(
          "__init__",
          [](Overseer* self, const std::string& budget, const std::optional<Path>& spill_folder,
             const std::string& frameworks, const Path& preload, const Path& python_path,
             bool is_watched, int laziness) {
            const std::string folder = spill_folder ? SpillFiles::CheckedFolder(*spill_folder) : "";
            new (self) Overseer({budget, folder, frameworks, preload, python_path, is_watched,
                                 static_cast<Laziness>(laziness)});
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg())
      .def_prop_ro("path", &Overseer::path)
      .def("take_samples", &Overseer::TakeSamples)
      .def("summary", [](const Overseer& self) { return AsBytes(self.Summary()); })
      .def("take_refusal_before_crash",
           [](Overseer& self) { return AsBytes(self.TakeRefusalBeforeCrash()); })
      .def("take_unexplained_refusal",
           [](Overseer& self) { return AsBytes(self.TakeUnexplainedRefusal()); });
}

}  // namespace

void BindFrameworks(nb::module_& module) {
  module.def("follow_client_environment", FollowClientEnvironment);
  Bind(module, "set_client_budget", SetClientBudget);
  module.def("spill_to", [](const std::filesystem::path& folder) { SpillTo(folder); });
  module.def("client_stats",
             [](const std::string& name) { return ToDict(Client::Named(name).stats()); });
  module.def("mxnet_stats", [] { return ToDict(MxnetBackend::Get().stats()); });
  module.def("script_line", [] {
    const char* line = FindCaller().line;
    return AsBytes(line != nullptr ? line : "");
  });
  module.def("is_watched", [] { return Census::Get() != nullptr; });
  module.def("note_tensor", [](const std::string& text) {
    if (Census* census = Census::Get()) census->NoteTensor(text);
  });
  BindOverseer(module);
}

}  // namespace mxpool::python
