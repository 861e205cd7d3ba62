"""gpu-check in a fresh checkout, with no network, no driver, and none of the packages in the kit.

./run gpu-rehearsal makes the kit and runs these, in order.
"""

import os
import pathlib
import re
import shutil
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[2]
NO_DRIVER = "the NVIDIA driver is missing"
# By name, and not by the kit's own list, so that what the kit forgets is missing.
HIDDEN = {
    "include": "boost dmlc hwy nlohmann xxhash.h benchmark",
    "lib/*-linux-gnu": "libdmlc* libhwy* libbenchmark* cmake",
    "share": "cmake/nlohmann_json",
}
# In an overlay, a character device of number 0 hides what lies beneath it.
BARE = 'mount -t overlay overlay -o "lowerdir=$0:/usr" /usr && exec "$@"'
UNSHARE = ["unshare", "--mount", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]

pytestmark = pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="run gpu-check itself")


@pytest.fixture(scope="module")
def checkout():
    folder = ROOT / "build/rehearsal"  # a fixed place, for the compiler's cache
    shutil.rmtree(folder, ignore_errors=True)
    listing = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT)
    for name in listing.decode().splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    return folder


@pytest.fixture(scope="module")
def bare(checkout, tmp_path_factory):
    """Runs a command there."""
    whiteouts, usr = tmp_path_factory.mktemp("whiteouts"), pathlib.Path("/usr")
    for parent, names in HIDDEN.items():
        for path in (path for name in names.split() for path in usr.glob(f"{parent}/{name}")):
            place = whiteouts / path.relative_to(usr)
            place.parent.mkdir(parents=True, exist_ok=True)
            subprocess.run(["mknod", place, "c", "0", "0"], check=True)
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    environment.pop("CI", None)

    def run(*command, **variables):
        return subprocess.run(
            [*UNSHARE, "sh", "-c", BARE, whiteouts, *command],
            cwd=checkout,
            env=environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    hidden = run("sh", "-c", "! ls /usr/include/dmlc && ! ls /usr/share/cmake/nlohmann_json")
    assert hidden.returncode == 0, f"the rehearsal needs namespaces and overlays: {hidden.stdout}"
    return run


def summary(result, checkout):
    report = (checkout / "build/gpu-report.txt").read_text()
    assert report == result.stdout
    print(report)
    return dict(re.findall(r"^(\w+) +((?:passed|FAILED|NOT RUN).*)", report, re.MULTILINE))


def test_without_the_kit_it_says_so_and_starts_nothing(bare, checkout):
    result = bare("./run", "gpu-check")
    assert (result.returncode, summary(result, checkout)) == (1, {})
    assert "no network, and the checkout has no gpu-kit/" in result.stdout


def test_a_half_copied_kit_is_refused(bare, checkout):
    shutil.copytree(ROOT / "gpu-kit", checkout / "gpu-kit")
    os.truncate(checkout / "gpu-kit/libraries.tar.gz", 1 << 20)
    result = bare("./run", "gpu-check")
    assert (result.returncode, summary(result, checkout)) == (1, {})
    assert "missing or damaged" in result.stdout


def test_the_first_step_needs_no_compiler(bare, checkout):
    shutil.copytree(ROOT / "gpu-kit", checkout / "gpu-kit", dirs_exist_ok=True)
    steps = summary(bare("./run", "gpu-check", CXX="no-compiler"), checkout)
    assert list(steps) == ["cpp", "build", "demo", "python", "wide", "bench", "sanitize"]
    assert NO_DRIVER in steps["cpp"]
    assert "no-compiler is missing" in steps["build"]
    assert steps["demo"].startswith("NOT RUN")


def test_after_an_edit_the_kit_builds_everything_and_the_main_job_runs(bare, checkout):
    with open(checkout / "tests/main.cc", "a") as source:
        source.write("// An edit\n")
    result = bare("./run", "gpu-check", "--seconds", "3600", "cpp", "demo", "python")
    steps = summary(result, checkout)
    assert list(steps) == ["build", "cpp", "demo", "python"]
    assert "Left out: the kit's built tests (the C++ sources have changed" in result.stdout
    assert steps.pop("build").startswith("passed")
    assert all(NO_DRIVER in line for line in steps.values())

    on_cpu = bare("python3", "examples/demo.py", PYTHONPATH="build/gpu/python")
    assert on_cpu.returncode == 0, on_cpu.stdout
