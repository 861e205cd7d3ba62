// A child that is given an environment of its own is still one of the job's. These functions may
// run in a child of vfork, so they allocate only on the stack.
#include <alloca.h>
#include <spawn.h>
#include <unistd.h>

#include <cstring>

#include "storage/base/text.h"
#include "storage/preload/preload.h"

namespace mxpool::preload {
namespace {

using Words = char* const*;
using Spawn = int(pid_t*, const char*, const posix_spawn_file_actions_t*, const posix_spawnattr_t*,
                  Words, Words);

Next<int(const char*, Words, Words)> next_execve("execve");
Next<int(const char*, Words, Words)> next_execvpe("execvpe");
Next<Spawn> next_spawn("posix_spawn");
Next<Spawn> next_spawnp("posix_spawnp");
FixedText<64> ledger_path;

struct Variable {
  const char* name;  // with its "="
  const char* value;
  bool is_list;  // of which `value` must be an entry. Any other is only set where it is missing
};

template <typename Start>
int InTheJob(Words environment, const Start& start) {
  if (job == nullptr || access(ledger_path.c_str(), F_OK) != 0) return start(environment);
  const JobSettings& settings = job->ledger().settings;
  const Variable variables[] = {{"MXPOOL_JOB=", ledger_path.c_str(), false},
                                {"ARROW_DEFAULT_MEMORY_POOL=", "system", false},
                                {"LD_PRELOAD=", settings.preload.c_str(), true},
                                {"PYTHONPATH=", settings.python_path.c_str(), true}};
  size_t count = 0;
  while (environment != nullptr && environment[count] != nullptr) ++count;
  auto** entries = static_cast<char**>(alloca((count + std::size(variables) + 1) * sizeof(char*)));
  std::copy_n(environment, count, entries);
  for (const Variable& variable : variables) {
    char** entry = std::find_if(entries, entries + count,
                                [&](const char* each) { return StartsWith(each, variable.name); });
    const char* old = entry != entries + count ? *entry + std::strlen(variable.name) : "";
    if (*old != 0 && (!variable.is_list || std::strstr(old, variable.value) != nullptr)) continue;
    count += entry == entries + count ? 1 : 0;
    *entry = static_cast<char*>(
        alloca(std::strlen(variable.name) + std::strlen(variable.value) + std::strlen(old) + 2));
    stpcpy(stpcpy(stpcpy(stpcpy(*entry, variable.name), variable.value), *old != 0 ? ":" : ""),
           old);
  }
  entries[count] = nullptr;
  return start(entries);
}

}  // namespace

void PrepareExec() {
  next_execve.get();
  next_execvpe.get();
  ledger_path.Set(Environment(Job::kVariable).value_or(""));
}

}  // namespace mxpool::preload

using namespace mxpool::preload;

MXPOOL_INTERPOSE int execve(const char* path, Words words, Words environment) noexcept {
  return InTheJob(environment, [&](Words whole) { return next_execve(path, words, whole); });
}

MXPOOL_INTERPOSE int execvpe(const char* name, Words words, Words environment) noexcept {
  return InTheJob(environment, [&](Words whole) { return next_execvpe(name, words, whole); });
}

MXPOOL_INTERPOSE int execv(const char* path, Words words) noexcept {
  return execve(path, words, environ);
}

MXPOOL_INTERPOSE int execvp(const char* name, Words words) noexcept {
  return execvpe(name, words, environ);
}

MXPOOL_INTERPOSE int posix_spawn(pid_t* child, const char* path,
                                 const posix_spawn_file_actions_t* actions,
                                 const posix_spawnattr_t* options, Words words, Words environment) {
  return InTheJob(environment, [&](Words whole) {
    return next_spawn(child, path, actions, options, words, whole);
  });
}

MXPOOL_INTERPOSE int posix_spawnp(pid_t* child, const char* name,
                                  const posix_spawn_file_actions_t* actions,
                                  const posix_spawnattr_t* options, Words words,
                                  Words environment) {
  return InTheJob(environment, [&](Words whole) {
    return next_spawnp(child, name, actions, options, words, whole);
  });
}
