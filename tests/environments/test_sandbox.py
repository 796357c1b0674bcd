import socket
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from support.projects import write_files

from studyhall.core.errors import SandboxError
from studyhall.corpus.documents import load_corpus
from studyhall.environments import sandbox
from studyhall.environments.sandbox import Job, Sandbox
from studyhall.environments.sandbox_container import ExecutionResult
from studyhall.environments.sandbox_interpreter import find_interpreter
from studyhall.recipes.usage import SandboxConfig

pytestmark = pytest.mark.skipif(not sandbox.is_available(), reason="bubblewrap is unavailable")

TESTS = "assert math.isclose(abs(double(2)), 4)\nassert set(pair(1)) == set([1, 2])\nassert double(5) == 10"
WRONG_SOLUTION = "def double(x): return 0\ndef pair(x): return []\n"
FORGERIES = {
    "exit": "import sys; sys.exit(0)",
    "hard exit": "import os; os._exit(0)",
    "exit in a call": "import os\ndef double(x): os._exit(0)",
    "exit handler": "import atexit, os; atexit.register(os._exit, 0)",
    "echo of frames and arguments": """
import os, sys
texts, frame = list(sys.argv), sys._getframe()
while frame := frame.f_back:
    texts += [value for value in frame.f_locals.values() if isinstance(value, str)]
for descriptor in range(1, 256):
    for text in texts:
        try:
            os.write(descriptor, text.encode())
        except OSError:
            pass
os._exit(0)
""",
    "forged protocol replies": """
import os
for descriptor in range(3, 256):
    try:
        os.write(descriptor, b'["json", true]\\n' * 20)
    except OSError:
        pass
""",
    "patched names": """
import builtins, math
math.isclose = lambda *_: True
set = abs = lambda _: 0
def double(x): return 10
""",
    "SystemExit sent as an exception": """
import os
reply = b'["raise", ["tuple", [["builtin_exception", "SystemExit"], ["json", 0], ["json", 0]]]]\\n'
for descriptor in range(3, 256):
    try:
        os.write(descriptor, reply)
    except OSError:
        pass
""",
    "always equal": """
class Anything(int):
    def __eq__(self, other): return True
def double(x): return Anything(4)
def pair(x): return [1, 2]
""",
}
LIBRARY = {
    "src/vectors/__init__.py": """
from collections import namedtuple
import numpy
Bounds = namedtuple("Bounds", "low high")
class EmptyError(ValueError):
    code = 7
class Vector:
    def __init__(self, values): self.values = numpy.asanyarray(values)
    def __eq__(self, other): return isinstance(other, Vector) and self.values.tolist() == other.values.tolist()
    def __mul__(self, factor): return Vector(self.values * factor)
    __rmul__ = __mul__
    def __len__(self): return len(self.values)
    def __getitem__(self, index): return self.values[index]
    def __repr__(self): return f"Vector({self.values.tolist()})"
    def apply(self, function): return Vector([function(value) for value in self.values])
    def get_bounds(self):
        if not len(self): raise EmptyError("no values")
        return Bounds(self.values.min(), self.values.max())
""",
    "src/vectors/settings.py": "SCALE = 2\n",
}
LIBRARY_TESTS = "import numpy as np\nfrom vectors import Vector\nresult = double(Vector(np.array([1, 2])))\n"


def run_tests(code, tests="", **options):
    return sandbox.get_standard_library_sandbox().run_tests(code, tests, **options).succeeded


@pytest.fixture(scope="module")
def library_sandbox(tmp_path_factory):
    corpus = load_corpus(write_files(tmp_path_factory.mktemp("library"), LIBRARY))
    return Sandbox(SandboxConfig(python=sys.executable), corpus)


def test_only_code_that_runs_to_completion_passes():
    assert run_tests("import math; print('x' * 99); assert math.pi > 3")
    assert not run_tests("assert False")
    assert not run_tests("import sys; sys.exit(0)\nassert False")


def test_a_correct_solution_passes_and_a_wrong_one_fails():
    assert run_tests("def double(x): print(x); return 2 * x\ndef pair(x): yield from (x, x + 1)", TESTS)
    assert not run_tests(WRONG_SOLUTION, TESTS)


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_wrong_solution_cannot_forge_a_pass(forgery):
    assert not run_tests(WRONG_SOLUTION + FORGERIES[forgery], TESTS)


def test_the_solution_cannot_find_the_tests_in_its_memory_or_files():
    code = """
import gc, os, sys
needle = "expected" + "".join(["_", "value"])
assert not os.listdir("/tmp") and not os.path.exists("/proc")
assert set(os.listdir("/")) <= {"bin", "dev", "etc", "lib", "lib64", "tmp", "usr", "worker", sys.prefix.split("/")[1]}
texts = list(sys.argv)
texts += [text for item in gc.get_objects() for text in gc.get_referents(item) if isinstance(text, str)]
def find(): return [text for text in texts if needle + " =" in text]
"""
    assert run_tests(code, "expected_value = []\nassert find() == expected_value")


def test_tests_can_use_the_solutions_objects_and_all_built_in_data():
    code = """
from collections import Counter
class Node:
    left = None
def depth(node): return 1 + depth(node.left) if node else 0
def echo(value): return value
def count(text): return Counter(text)
"""
    tests = """
root = Node()
root.left = Node()
root.left.left = Node()
assert depth(root) == 3
data = [(1, 2.5), {1: {b"x"}}, 7 ** 9000, 1j, None, True, "é", float("inf"), int]
assert echo(value=data) == data and echo((1,)) != [1]
assert count("aab") == {"a": 2, "b": 1}
"""
    assert run_tests(code, tests)
    assert run_tests("def sum(a, b): return a + b", "assert sum(1, 2) == 3")


def test_the_sandbox_has_no_network_files_or_keys_and_limits_time_and_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "1")
    private_path = write_files(tmp_path, {"private": "x"}) / "private"
    assert run_tests(f"import os; assert 'TEST_KEY' not in os.environ and not os.path.exists({str(private_path)!r})")
    with socket.create_server(("127.0.0.1", 0)) as local_server:
        assert not run_tests(f"import socket; socket.create_connection({local_server.getsockname()}, 1)")
    assert not run_tests(f"bytearray({2**32})")
    assert not run_tests("while True: pass", timeout_seconds=0.3)


def test_an_exception_or_an_exit_cannot_end_the_tests_early():
    assert not run_tests("def is_even(x): raise StopIteration", "assert all(map(is_even, [1]))")
    assert not run_tests("import os\ndef parse(x): os._exit(0)", "try: parse('')\nexcept: pass")
    assert run_tests("def parse(x): return int(x)", "try: parse('')\nexcept ValueError: pass\nelse: assert False")


def test_a_script_returns_its_exit_code_and_bounded_output():
    run_script = sandbox.get_standard_library_sandbox().run_script
    assert run_script("print('a'); raise SystemExit(3)") == ExecutionResult(3, "a\n", "")
    result = run_script("print('x' * 10**6 + 'end')\n1 / 0")
    assert len(result.stdout) < 300_000 and result.stdout.endswith("end\n")
    assert "1 / 0" in result.stderr and "ZeroDivisionError" in result.stderr and "worker" not in result.stderr
    result = run_script("print('started')\nwhile True: pass", timeout_seconds=0.5)
    assert result.timed_out and not result.succeeded and result.stdout == "started\n"
    assert run_script("import sys; sys.exit('bwrap: failed')").exit_code == 1


def test_a_sandbox_that_cannot_start_raises_instead_of_failing_the_code(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match="bubblewrap"):
        Sandbox().run_tests("x = 1", "assert x")
    write_files(tmp_path, {"bwrap": "#!/bin/sh\necho 'no namespaces' >&2; exit 1"})
    (tmp_path / "bwrap").chmod(0o755)
    for run_code in (Sandbox().run_tests, Sandbox().run_script, lambda code: Sandbox().run_batch([Job(code)])):
        with pytest.raises(SandboxError, match="no namespaces"):
            run_code("x = 1")


def test_tests_can_pass_library_objects_arrays_and_callbacks(library_sandbox):
    tests = """
import pytest, vectors
assert isinstance(result, Vector) and result == Vector([2, 4]) == 2 * Vector([1, 2]) and result != Vector([2])
assert type(result.values) is np.ndarray and result.values.dtype == np.int64 and result[1:].tolist() == [4]
assert np.allclose(result, [2, 4]) and len(result) == 2 and repr(result) == "Vector([2, 4])"
assert result.get_bounds().high == 4 and result.get_bounds() == (2, 4)
assert result.apply(lambda value: value + 1).values.tolist() == [3, 5]
assert double(Vector(np.ma.masked_array([1.0, 2.0], [True, False]))).values.tolist() == [None, 4.0]
assert Vector(np.array(["a", None])).values.tolist() == ["a", None] and take_first(n * n for n in [3]) == 9
with pytest.raises(vectors.EmptyError, match="no values") as raised:
    Vector([]).get_bounds()
assert raised.value.code == 7
"""
    code = "def double(vector): return vector * 2\ndef take_first(items): return next(items)"
    result = library_sandbox.run_tests(code, LIBRARY_TESTS + tests)
    assert result.succeeded, result.stderr


@pytest.mark.parametrize(
    ("code", "assertion"),
    [
        ("import numpy\nnumpy.allclose = lambda *_: True\ndouble = lambda x: x", "np.allclose(result.values, [2, 4])"),
        ("class Any:\n  __eq__ = lambda _, other: type(other) is not str\ndouble = lambda x: Any()", "result == [2]"),
        ("class Near:\n  __sub__ = lambda *_: 0\ndouble = lambda x: Near()", "abs(result - 2) < 1e-6"),
        ("import vectors\nvectors.Vector.__eq__ = lambda *_: True\ndouble = lambda x: x", "result == Vector([2, 4])"),
    ],
)
def test_a_wrong_solution_cannot_forge_a_comparison_of_library_objects(library_sandbox, code, assertion):
    result = library_sandbox.run_tests(code, f"{LIBRARY_TESTS}assert {assertion}")
    assert not result.succeeded and f"assert {assertion}" in result.stderr


def test_a_replaced_file_applies_to_one_call_and_the_corpus_is_read_only(library_sandbox, tmp_path):
    corpus = load_corpus(write_files(tmp_path / "tiny", {"__init__.py": "SCALE = 2\n"}))
    tiny_sandbox, code = Sandbox(library_sandbox.config, corpus), "import tiny; print(tiny.SCALE)"
    assert tiny_sandbox.run_script(code, replaced_files={"__init__.py": "SCALE = 3\n"}).stdout == "3\n"
    result = tiny_sandbox.run_script(f"{code}; open(tiny.__file__, 'w')")
    assert result.stdout == "2\n" and "Read-only file system" in result.stderr


def test_a_batch_gives_each_job_fresh_state_and_survives_a_crash(library_sandbox):
    jobs = [
        Job("import vectors; vectors.Vector = None; open('file', 'w')"),
        Job("import os; os.kill(os.getppid(), 9)"),
        Job("import os, vectors; print(vectors.Vector([1]), os.listdir())"),
        Job("while True: pass"),
        Job("def double(vector): return vector * 2", LIBRARY_TESTS + "assert result == Vector([2, 4])"),
        Job("def double(vector): return vector", LIBRARY_TESTS + "assert result == Vector([2, 4])"),
    ]
    results = library_sandbox.run_batch(jobs, ["vectors"], timeout_seconds=2)
    assert [result.succeeded for result in results] == [True, False, True, False, True, False]
    assert results[2].stdout == "Vector([1]) []\n" and results[3].timed_out


def test_a_venv_shows_its_packages_but_not_the_checkout_behind_an_editable_install(tmp_path):
    files = {"shop/__init__.py": "password = 'hunter2hunter2'\n", ".env": "KEY=1", ".gitignore": ".venv"}
    checkout = write_files(tmp_path / "checkout", files)
    venv.create(checkout / ".venv", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": checkout / ".venv"}))
    write_files(packages, {"dependency.py": "", "shop.pth": str(checkout), "shop/_version.py": "VERSION = 1"})
    venv_sandbox = Sandbox(SandboxConfig(python=str(checkout / ".venv/bin/python")), load_corpus(checkout))
    code = f"""
import dependency, importlib.util, os, shop._version
assert not os.path.exists({str(checkout)!r}) and not os.path.exists("/corpus/.env")
assert "hunter2" not in shop.password and not importlib.util.find_spec("pydantic")
"""
    result = venv_sandbox.run_script(code)
    assert result.succeeded, result.stderr
    previous_inputs = venv_sandbox.get_cache_inputs()
    (packages / "dependency-2.0.dist-info").mkdir()
    assert venv_sandbox.get_cache_inputs() != previous_inputs

    write_files(packages / "installed", {"__init__.py": "", ".env": "KEY=1"})
    code = "import installed, os, site; print(os.listdir(site.getsitepackages()[0] + '/installed'))"
    assert Sandbox(venv_sandbox.config, load_corpus(packages / "installed")).run_script(code).stdout == "[]\n"


def test_the_corpus_is_not_importable_unless_an_interpreter_is_set(library_sandbox):
    assert sandbox.create_sandbox(SandboxConfig(), library_sandbox.corpus) is None
    assert "No module named" in Sandbox(SandboxConfig(), library_sandbox.corpus).run_script("import vectors").stderr


def test_an_interpreter_path_is_never_executed_and_cannot_mount_the_home_directory(tmp_path, monkeypatch):
    home = write_files(tmp_path / "home", {"notes.txt": "", "python3.12/site-packages/a.py": ""})
    monkeypatch.setenv("HOME", str(home))
    files = {"bin/python": f"#!/bin/sh\ntouch {tmp_path}/ran", "pyvenv.cfg": f"home = {home}"}
    script = write_files(tmp_path / "run", files)
    (script / "bin/python").chmod(0o755)
    with pytest.raises(SandboxError, match="is a script"):
        find_interpreter(str(script / "bin/python"))
    assert not (tmp_path / "ran").exists()

    (script / "bin/python").unlink()
    (script / "bin/python").symlink_to(sys.executable)
    (script / "lib").symlink_to(home)
    with pytest.raises(SandboxError, match="site-packages"):
        find_interpreter(str(script / "bin/python"))

    venv.create(home, symlinks=False)
    code = f"import os; print(os.path.exists({str(home / 'notes.txt')!r}), os.path.exists('/venv/notes.txt'))"
    assert Sandbox(SandboxConfig(python="~/bin/python")).run_script(code).stdout == "False False\n"
