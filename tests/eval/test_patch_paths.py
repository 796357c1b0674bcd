import difflib
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st
from support.projects import write_files

from studyhall.eval.patch_paths import parse_patch_paths

HEADER_LIKE_LINES = st.lists(
    st.sampled_from(["-- a/x.py\n", "++ b/y.py\n", "@@ -1 +1 @@\n", "rename to z\n", "\n", "x\n"])
)


def test_paths_equal_those_that_git_reports(tmp_path):
    def run_git(*arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    names = ["deleted.py", "old name.py", "edited.sql", "a/nested.py", "währung.py", "source.py", "mode.sh"]
    write_files(tmp_path, {name: f"-- a/comment\n{name * 20}\n" * 8 for name in names})
    run_git("init", "-q")
    run_git("add", "-A")
    run_git("commit", "-qm", "Add files")
    (tmp_path / "deleted.py").unlink()
    (tmp_path / "old name.py").rename(tmp_path / "new b.py")
    (tmp_path / "mode.sh").chmod(0o755)
    (tmp_path / "image.bin").write_bytes(b"\0\1")
    write_files(tmp_path, dict.fromkeys(["edited.sql", "a/nested.py", "währung.py", 'a"b.py'], "++ b/added"))
    write_files(tmp_path, {"empty.py": "", "copy.py": (tmp_path / "source.py").read_text() + "changed\n"})
    run_git("add", "-A")
    patch = run_git("diff", "--cached", "--find-copies-harder")
    assert "rename from" in patch and "copy from" in patch
    expected_paths = run_git("diff", "--cached", "--no-renames", "--name-only", "-z").split("\0")[:-1]
    assert sorted(parse_patch_paths(patch)) == sorted(expected_paths)


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.tuples(HEADER_LIKE_LINES, HEADER_LIKE_LINES), max_size=3))
def test_hunk_lines_are_never_read_as_headers(versions):
    diffs = {
        f"{index}.py": "".join(difflib.unified_diff(old, new, f"a/{index}.py", f"b/{index}.py", "2020-01-01"))
        for index, (old, new) in enumerate(versions)
    }
    assert parse_patch_paths("".join(diffs.values())) == [path for path, diff in diffs.items() if diff]
