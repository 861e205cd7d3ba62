"""Runs clang-tidy once on each unit of a build. CUDA is read as the emulator builds it."""

import json
import os
import pathlib
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

ROOT = pathlib.Path(__file__).resolve().parent.parent


def main(build: pathlib.Path) -> int:
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = pathlib.Path(entry["file"])
        is_ours = path.parent.name == "Unity" or (
            path.is_relative_to(ROOT) and path.relative_to(ROOT).parts[0] not in ("build", ".venv")
        )
        if is_ours and "nvcc" not in entry["command"].split()[0]:
            # Clang cannot read GCC's precompiled header. Doing without shows missing includes too.
            entry["command"] = re.sub(r" -include \S+/cmake_pch\.hxx", "", entry["command"])
            commands[entry["file"]] = entry
    database = build / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(commands.values())))

    def check(file: str) -> bool:
        # Every vector target has the same source, so one is enough.
        options = ["--quiet", "--extra-arg=-DHWY_COMPILE_ONLY_STATIC", "--extra-arg=-Wno-error"]
        result = subprocess.run(
            ["clang-tidy-19", "-p", database, *options, file], capture_output=True, text=True
        )
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(check, commands))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(pathlib.Path(sys.argv[1])))
