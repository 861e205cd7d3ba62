import pathlib
import re

from support import run_python


def test_the_readmes_example():
    readme = (pathlib.Path(__file__).parents[2] / "README.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    assert run_python(example) == "\n[1. 1. 1. 1. 1. 1. 1. 1. 1. 1.]\n<NDArray 10 @cpu(0)>\n"
