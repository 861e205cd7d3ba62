"""What nvcc made of the kernels for sm_90, read from the library itself."""

import dataclasses
import os
import pathlib
import re
import shutil
import subprocess
import sysconfig

import pytest

import mxpool as mx
from support import host_only

pytestmark = host_only


@dataclasses.dataclass
class Kernel:
    registers: int
    shared: int
    stack: int
    opcodes: list[str]

    def has(self, pattern):
        return any(re.match(pattern, opcode) for opcode in self.opcodes)


@pytest.fixture(scope="module")
def kernels():
    wheels = pathlib.Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")
    path = os.pathsep.join([str(wheels), os.environ["PATH"], "/usr/local/cuda/bin"])
    library = pathlib.Path(mx.__file__).with_name("libmxpool.so")
    if not shutil.which("cuobjdump", path=path):
        pytest.skip("needs cuobjdump")

    def dump(option):
        command = ["cuobjdump", option, "-arch", "sm_90", library]
        return subprocess.run(command, env={"PATH": path}, capture_output=True, text=True).stdout

    usage = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", dump("-res-usage"))
    if not usage and not os.environ.get("CI"):
        pytest.skip("this build has no code for sm_90")
    code = dict(part.split(maxsplit=1) for part in dump("-sass").split("Function : ")[1:])
    instruction = re.compile(r"^\s+/\*[0-9a-f]+\*/\s+(?:@\S+ )?([\w.]+)", re.MULTILINE)
    found = {
        name: Kernel(int(registers), int(shared), int(stack), instruction.findall(code[name]))
        for name, registers, stack, shared in usage
    }
    assert found
    return found


def named(kernels, pattern):
    found = [kernel for name, kernel in kernels.items() if re.search(pattern, name)]
    assert found
    return found


def test_no_kernel_spills_or_is_bloated(kernels):
    for name, kernel in kernels.items():
        assert kernel.stack == 0, name
        # These hold every elementwise function, or option of the loss, and a launch runs a few.
        kibibytes = 160 if "FormulaIm" in name else 80 if re.search("FormulaIj|Fused", name) else 64
        assert 0 < 16 * len(kernel.opcodes) <= kibibytes * 1024, name


def test_no_kernel_starts_before_the_one_ahead_of_it_ends(kernels):
    """CUB 3.0.1's merge sort does, and reads that kernel's results too early."""
    for name, kernel in kernels.items():
        assert "MergeSort" not in name
        assert not kernel.has("ACQBULK|PREEXIT"), name


@pytest.mark.parametrize(
    ("pattern", "threads"),
    [
        ("TiledProduct", 256),
        ("ThinProduct", 256),
        ("SelectInRow", 256),
        ("6ScreenE", 128),
        ("(Write|Reduce)Formula", 256),
    ],
)
def test_two_blocks_fit_a_multiprocessor(kernels, pattern, threads):
    for kernel in named(kernels, pattern):
        assert 2 * threads * kernel.registers <= 65536
        assert 2 * kernel.shared <= 228 * 1024


@pytest.mark.parametrize(
    ("pattern", "instructions"),
    [
        ("6ScreenE", [r"HMMA\.16816\.F32\.BF16", r"LDG\.E\.128", r"LDS\.128"]),
        ("DeepScreen", [r"HMMA\.16816\.F32\.BF16", r"LDGSTS\.E\.BYPASS\.128", r"LDS\.128"]),
        ("RoundItems", [r"LDG\.E\.128", r"F2FP\.BF16", r"STG?\.E\.64"]),
        ("SelectInRow.*ProductScores", [r"LDGSTS\.E\.BYPASS\.128"]),
        ("TiledProduct", ["LDGSTS", r"LDS\.128", "[FD]FMA"]),
        ("ThinProduct", [r"LDGSTS\.E\.BYPASS\.128"]),
        ("CopyWordsI5uint4|CopyMisaligned", [r"LDG?\.E\.128", r"STG?\.E\.128"]),
        ("(Write|Reduce)Formula", [r"LDG\.E", r"LDS\.128", r"STS\.128"]),
    ],
)
def test_the_instructions_that_speed_depends_on(kernels, pattern, instructions):
    for kernel in named(kernels, pattern):
        for instruction in instructions:
            assert kernel.has(instruction), instruction


@pytest.mark.parametrize(
    ("pattern", "count", "arithmetic"),
    [
        ("TensorProductINS_8Bfloat16", 2, r"HMMA\.16816\.F32\.BF16"),
        ("TensorProductINS_4Half", 2, r"HMMA\.16816\.F32$"),
        ("FusedSweep.*OwnSquaresINS_8Bfloat16", 6, r"HMMA\.16816\.F32\.BF16"),
        ("FusedSweep.*OwnSquaresINS_4Half", 6, r"HMMA\.16816\.F32$"),
        ("FusedSweep.*OwnFloats", 4, "FFMA"),
    ],
)
def test_the_kernels_of_training(kernels, pattern, count, arithmetic):
    found = named(kernels, pattern)
    assert len(found) == count
    for kernel in found:
        assert kernel.has(arithmetic)
        assert kernel.has(r"LDGSTS\.E\.BYPASS\.128")
        assert kernel.has(r"LDS\.128" if arithmetic == "FFMA" else r"LDSM\.16\.M88\.4")
        assert not kernel.has(r"ATOM|RED\b|REDG")
