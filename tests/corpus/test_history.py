import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.projects import write_files
from support.repositories import GitRepository

from studyhall.core.io import get_cache_directory
from studyhall.corpus.documents import Corpus, Document, load_corpus
from studyhall.corpus.history import History
from studyhall.corpus.history_git import Repository
from studyhall.corpus.history_messages import MessageFilter
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.recipes.schema import CorpusFilter

CART = '''class Cart:
    """Holds what a customer is about to buy. We mark each cart as open."""

    @property
    def total(self):
        return sum(self.prices)

    def add_item(self, price):
        self.prices.append(price)
'''
LIMIT = "        assert len(self.prices) < 25\n"


@pytest.fixture
def repository(tmp_path):
    repository = GitRepository(tmp_path / "shop", {"shop/cart.py": CART, "shop/money.py": "RATE = 1\n"})
    repository.append_text("Fixed #12 -- Limited the items of a cart.", "shop/cart.py", LIMIT)
    return repository


def read_commits(source, **filter_options):
    corpus = load_corpus(source, CorpusFilter(**filter_options))
    history = History(Repository.find_for_corpus(corpus), SymbolIndex(corpus))
    return list(history.iter_commits(history.changes))


def clean_message(message, diff_lines=()):
    corpus = Corpus("shop", "", {"shop/cart.py": Document("shop/cart.py", CART, "code")})
    identities = ["Grace Quillfeather", "gquill@example.com", "Mark Price", "Łukasz Żak"]
    return MessageFilter(corpus, identities).clean_message(message, diff_lines)


def test_commit_has_its_files_functions_and_date(repository):
    repository.commit_files("Describe the shop in prose", {"README.md": "A shop.\n"})
    repository.append_text("Fix a typo in the rate", "shop/money.py", "# Rate.\n")
    (commit,) = read_commits(repository.root)
    assert (commit.message, commit.files) == ("Limited the items of a cart", ["shop/cart.py"])
    assert (commit.functions, f"{commit.date:%F}") == (["shop/cart.py:Cart.add_item"], "2020-01-02")


def test_renames_are_followed_and_a_reused_path_is_another_file(repository):
    repository.run_git("mv", "shop/cart.py", "shop/my bäsket.py")
    repository.commit_files("Move it", {})
    repository.commit_files("Add another module", {"shop/cart.py": "OTHER = 1\n"})
    (commit,) = read_commits(repository.root)
    assert commit.functions == ["shop/my bäsket.py:Cart.add_item"]


def test_code_that_moved_to_another_file_is_followed(repository):
    function = "def round_cents(amount):\n    return round(amount, 2)\n"
    repository.append_text("Round amounts to cents", "shop/money.py", function)
    repository.commit_files("Split it", {"shop/money.py": "RATE = 1\n", "shop/rounding.py": function})
    assert read_commits(repository.root)[0].functions == ["shop/rounding.py:round_cents"]


def test_url_reads_nothing_after_its_commit_and_fetches_history_only_on_request(repository):
    pinned_commit = repository.append_text("Lower the second rate", "shop/money.py", "LOW = 0\n")
    repository.append_text("Raise the third rate", "shop/money.py", "HIGH = 2\n")
    source = f"file://{repository.root}@{pinned_commit}"
    load_corpus(source)
    assert not list(get_cache_directory().glob("git/*/history"))
    expected_messages = ["Lower the second rate", "Limited the items of a cart"]
    assert [commit.message for commit in read_commits(source)] == expected_messages
    shutil.rmtree(repository.root)
    assert [commit.message for commit in read_commits(source)] == expected_messages


def test_shallow_clone_ends_at_its_boundary_and_deepening_changes_the_cache_inputs(repository, tmp_path):
    head = repository.append_text("Lower the second rate", "shop/money.py", "LOW = 0\n")
    clone = tmp_path / "clone"
    repository.run_git("clone", "-q", "--depth=2", f"file://{repository.root}", clone)
    shallow_inputs = Repository.find_for_corpus(load_corpus(clone)).get_cache_inputs()
    assert head in shallow_inputs
    assert [commit.id for commit in read_commits(clone)] == [head]
    repository.run_git("-C", clone, "fetch", "-q", "--unshallow")
    assert Repository.find_for_corpus(load_corpus(clone)).get_cache_inputs() != shallow_inputs
    assert len(read_commits(clone)) == 2


def test_partial_clone_and_linked_worktree_have_history(repository, tmp_path):
    repository.run_git("config", "uploadpack.allowFilter", "true")
    repository.run_git("clone", "-q", "--filter=blob:none", f"file://{repository.root}", tmp_path / "partial")
    repository.run_git("worktree", "add", "-q", tmp_path / "linked")
    for name in ("partial", "linked"):
        assert [commit.files for commit in read_commits(tmp_path / name)] == [["shop/cart.py"]]


def test_subdirectory_has_relative_paths_and_its_history_from_before_a_move(repository):
    (repository.root / "src").mkdir()
    repository.run_git("mv", "shop", "src/shop")
    repository.commit_files("Move it", {"tool.py": "A = 1\n"})
    repository.append_text("Extend the outer tool", "tool.py", "B = 2\n")
    assert [commit.files for commit in read_commits(repository.root / "src/shop")] == [["cart.py"]]


def test_enclosing_repository_that_ignores_the_corpus_is_not_used(repository):
    repository.commit_files("Ignore downloads", {".gitignore": "downloads/\n"})
    corpus_root = write_files(repository.root / "downloads/other", {"shop/cart.py": CART})
    assert Repository.find_for_corpus(load_corpus(corpus_root)) is None


def test_git_configuration_changes_nothing_and_runs_no_program(repository, tmp_path, monkeypatch):
    expected_commits, marker = read_commits(repository.root), tmp_path / "ran"
    program = write_files(tmp_path / "bin", {"program": f"#!/bin/sh\ntouch {marker}\n"}) / "program"
    program.chmod(0o755)
    settings = f"""[diff]\nexternal={program}\nnoprefix=true\n[diff "x"]\ntextconv={program}\n[color]\nui=always
[log]\nshowSignature=true\n[gpg]\nprogram={program}\n[i18n]\nlogOutputEncoding=UTF-16\n"""
    write_files(tmp_path / "home", {".gitconfig": settings})
    write_files(repository.root / ".git", {"info/attributes": "*.py diff=x\n"})
    with (repository.root / ".git/config").open("a") as file:
        file.write(settings)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_EXTERNAL_DIFF", str(program))
    assert read_commits(repository.root) == expected_commits
    assert not marker.exists()


def test_removed_and_excluded_text_and_contributors_reach_no_commit(repository):
    comment = "# the launch is planned for next spring\n"
    repository.commit_files("Plan it", {"plan/zebrafish.py": "A = 1\n", "shop/money.py": f"RATE = 1\n{comment}"})
    repository.commit_files("Drop the note that the launch is planned for next spring", {"shop/money.py": "RATE = 1\n"})
    message = "Add a rate for zebrafish as Okonkwo and Vantongeren asked\n\nCo-authored-by: Ida Vantongeren <i@x.org>"
    files = {"plan/zebrafish.py": "zebrafish = 2\n", "shop/money.py": "RATE = 1\nLOW = 0\n"}
    repository.commit_files(message, files, author="Chidi Okonkwo")
    repository.append_text("Change only the excluded plan", "plan/zebrafish.py", "B = 1\n")
    commits = read_commits(repository.root, exclude=["plan/"])
    assert [commit.message for commit in commits] == ["Add a rate for as and asked", "Limited the items of a cart"]
    assert [commit.files for commit in commits] == [["shop/money.py"], ["shop/cart.py"]]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Fix the total. Thanks, Ada Byron, for\nthe report.", "Fix the total"),
        ("Fix the total (patch by someone)", "Fix the total"),
        ("Fix the total\n\nSigned-off-by: Ada Byron <ada@example.com>\nCc: Bob", "Fix the total"),
        ("Fix the total for @ada and ada@example.com", "Fix the total for and"),
        ("Fix the total per https://example.com/ada/shop", "Fix the total per"),
        ("Fix the @property for Grace Quillfeather, gquill and Łukasz", "Fix the @property for , and"),
        ("Mark the price as Mark said", "Mark the price as said"),
        ("Fix the total of Mark Price", "Fix the total of"),
        ("Replace old_total and LegacyCart by add_item", "Replace and by add_item"),
        ("Say 'about to buy', not \"we sell gold\"", "Say 'about to buy', not"),
        ("Merge shop/old.py into shop/cart.py", "Merge into shop/cart.py"),
        ("Fix the total\n\n```\nold code is here now\n```\n\n    return the old sum", "Fix the total"),
        ("fix: the total (#12)\n\nIt was wrong for\nempty carts.", "the total\nIt was wrong for empty carts."),
        ("Fix the login\n\nUse postgres://admin:hunterhunter@db.example.com/shop for it", "Fix the login"),
        ("Set the token ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8", ""),
    ],
)
def test_message_filter(message, expected):
    assert clean_message(message) == expected


@given(st.lists(st.sampled_from([*"\n\n `\"'@#.:()-", "Quillfeather", "old_total", "fix", "cart", "Thanks"])))
def test_no_punctuation_hides_a_name_or_a_removed_identifier(parts):
    for separator in ("", " "):
        words = clean_message(separator.join(parts)).replace("\n", " ").split()
        assert not {"Quillfeather", "old_total"} & {word.strip("`\"'@#.:()-") for word in words}
