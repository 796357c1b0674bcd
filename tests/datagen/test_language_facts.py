"""Symbols and facts in C, C++, C#, Kotlin and Ruby, and the data card's coverage by language."""

from pathlib import Path
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.projects import write_files

from studyhall.core.io import read_json_as
from studyhall.corpus.documents import Corpus, Document, load_corpus
from studyhall.corpus.symbols.index import SymbolIndex
from studyhall.datagen.data_card import DataCard, build_data_card
from studyhall.datagen.facts.extractors import FactExtractor
from studyhall.datagen.facts.mutation import inject_raise_statements, mutate_default_values
from studyhall.environments.task import Span, Task
from studyhall.recipes.data import FactKind

C_FILES = {
    "ring.h": """#ifndef RING_H
#define RING_H
#ifdef __cplusplus
extern "C" {
#endif
#define RING_CAPACITY 64 // Slots.
#ifdef SMALL
#define RING_ALIGNMENT 4
#endif
typedef struct {
    int head, *slots;
    void (*on_full)(int count);
} ring_t;
struct cell {
    int tag;
    union { int number; char letter; };
};
enum mode { BLOCK = 1, DROP };
enum backend {
    POLL,
#ifdef LINUX
    EPOLL,
#endif
};
/**
 * \\brief Append one value after the newest.
 * \\param[in] value The payload.
 */
RING_API int ring_push(ring_t *ring, int value);

/* Accessors for both ends of the buffer */
int ring_first(ring_t *);
int ring_last(ring_t *buffer);
int ring_external(int code);
#ifdef __cplusplus
}
#endif
#endif
""",
    "ring.c": """#include "ring.h"
static int wrap(int index);
static int wrap(int index) { return index; }
int
ring_push(ring_t *ring, int value) {
    int head = wrap(value);
    return head;
}
int ring_first(ring_t *ring) { return 0; }
int ring_last(ring_t *ring) { return 0; }
int ring_log(const char *format, ...) { return 0; }
int ring_each(int (*ring_first)(void *), char **names) { return ring_first(0); }
#if 0
int ring_old(int size) { return 0; }
#endif
""",
    "main.c": "int main(void) { return ring_last(0); }\nint run(void) { return wrap(1); }\n",
}
CPP_FILES = {
    "store.h": """namespace db {
class DB_EXPORT Store {
 public:
  Store(int size);
  /// Write a row under the given key.
  virtual bool Put(const Key& key,
                   int retries = 3);
  virtual void Flush() = 0;
  void Erase(int index);
  void Erase(const char* key) {}
  static constexpr int kLimit = 8;
  const int version = 2;
 private:
  void Compact(int level);
};
class Disk : public db::Store {
  void Flush() override {}
  bool Put(double weight) { return true; }
};
struct Plain { MEMBERS(Plain); int size; void Clear() {} };
}
""",
    "store.cc": """using namespace db;
bool Store::Put(const Key& key, int retries) {
  throw std::invalid_argument("the key must not be empty");
}
void Store::Erase(int index) {}
void Store::Compact(int level) { throw MakeError(level); }
namespace { void Log(int level) {} }
REGISTER(Store, Disk) { Log(1); }
""",
}
CSHARP_FILES = {
    "Cart.cs": """namespace Shop;
public interface IBag { void Add(int count); }
public abstract class Bag : IBag
{
    public const int Limit = 9;
    public static int Total = 1;
    public abstract void Add(int count);
    internal void Trim() { throw Errors.Create(); }
}
public class Cart : Bag
{
    public int Size { get; set; }
    public int Weight;
    /// <summary>
    /// Puts <paramref name="count"/> items in a <see cref="Cart"/>.
    /// </summary>
    /// <param name="count">How many,
    /// if &gt; 0.</param>
    [Obsolete("x"), Pure]
    public override void Add(int count) => throw new FullException("the cart has no room left");
    public void Tag(string color = "red", params string[] labels) { }
    public void Pay(int cents) { }
    public void Pay(string card) { }
}
public partial class Till { public void Open() { } }
public class Clock
{
#if FAST
    public void Tick(int step) { }
#else
    public void Tick(long nanoseconds) { }
#endif
}
""",
    "Other.cs": "namespace Other;\npublic class Sack : Cart { }\n",
}
KOTLIN_FILES = {
    "Job.kt": """package work

open class Job(val name: String, retries: Int = 2) {
    /**
     * Execute once on the given [Pool].
     * @param pool where it runs
     */
    @Throws(Busy::class)
    open fun start(pool: Pool, delay: Long = 5L) {
        throw Busy("all of the workers are busy")
    }

    internal fun reset() {
        items.forEach { throw Empty() }
        throw Busy()
    }

    companion object {
        const val LIMIT = 4
    }
}

fun Job.cancel(vararg reasons: String) {
}

enum class State {
    IDLE, DONE;

    val label: String = ""
}
""",
    "Batch.kt": """package work

class Batch : Job("batch"), Closeable {
    override fun start(pool: Pool, delay: Long) {
    }
}
""",
    "Remote.kt": "package work\n\nimport other.Batch\n\nclass Remote : Batch() {\n}\n",
}
RUBY_FILES = {
    "lib/mail.rb": """module Mail
  class Error < StandardError; end
  class Bounce < Mail::Error; end
  class Box
    LIMIT = 25
    # Deliver one message to the owner.
    # @param to [String] the address
    def send_to(to, copies = 1, *rest, urgent: false, &block)
      raise Bounce, "the address does not exist" unless valid?(to)
    end

    def retry_all
      raise Bounce.new("x") if empty
    rescue Error
      raise
    end

    def purge; end
    private :purge

    private

    def valid?(address) = true
    def self.open(path); end
  end
  class Draft
    attr_reader :body
    def save; end
  end
  class Spool
    def push(item); end
  end
end
""",
    "lib/spool.rb": "class Mail::Spool\n  def pop; end\nend\n",
}
FILES_BY_LANGUAGE = {"c": C_FILES, "cpp": CPP_FILES, "csharp": CSHARP_FILES, "kotlin": KOTLIN_FILES, "ruby": RUBY_FILES}
# None means that the fact must be left out.
EXPECTED_ANSWERS = {
    "c": {
        "location ring_push": "ring.c",
        "location wrap": "ring.c",
        "signature ring_push": "ring, value",
        "signature ring_first": "ring",
        "signature ring_each": "ring_first, names",
        "docstring ring_push Append one value after the newest.": "ring_push",
        "fields ring_t": "head, slots, on_full",
        "members mode": "BLOCK, DROP",
        "constant RING_CAPACITY": "64",
        "callee ring_push": "wrap",
        "caller ring_last": "main",
        "callee run": None,
        "callee ring_each": None,
        "constant RING_ALIGNMENT": None,
        "docstring ring_first Accessors for both ends of the buffer": None,
        "fields cell": None,
        "location ring_external": None,
        "location ring_old": None,
        "members backend": None,
        "signature ring_last": None,
        "signature ring_log": None,
    },
    "cpp": {
        "location Store.Put": "store.cc",
        "default Store.Put retries": "3",
        "docstring Store.Put Write a row under the given key.": "Put",
        "raises Store.Put": "invalid_argument",
        "message Store.Put the key must not be empty": "Put",
        "methods Store": "Put, Flush, Erase",
        "fields Store": "kLimit, version",
        "constant Store.kLimit": "8",
        "base Disk": "Store",
        "subclasses Store": "Disk",
        "overrides Disk.Flush": "Store",
        "overrides Disk.Put": None,
        "constant Store.version": None,
        "raises Store.Compact": None,
        "methods Plain": None,
        "fields Plain": None,
        "location REGISTER": None,
        "signature store.Store.Erase": None,
    },
    "csharp": {
        "base Cart": "Bag",
        "subclasses Bag": "Cart",
        "overrides Cart.Add": "Bag",
        "raises Cart.Add": "FullException",
        "decorators Cart.Add": "Obsolete, Pure",
        "docstring Cart.Add Puts `count` items in a `Cart`.": "Add",
        "signature Cart.Tag": "color, labels",
        "default Cart.Tag color": '"red"',
        "methods Bag": "Add",
        "methods Cart": "Add, Tag, Pay",
        "constant Bag.Limit": "9",
        "base Bag": None,
        "base_file Sack": None,
        "constant Bag.Total": None,
        "fields Cart": None,
        "methods Till": None,
        "methods Clock": None,
        "raises Bag.Trim": None,
        "signature Cart.Cart.Pay": None,
        "signature Clock.Tick": None,
    },
    "kotlin": {
        "default Job retries": "2",
        "default Job.start delay": "5L",
        "raises Job.start": "Busy",
        "decorators Job.start": "Throws",
        "docstring Job.start Execute once on the given `Pool`.": "start",
        "methods Job": "start",
        "signature Job.cancel": "reasons",
        "constant Job.Companion.LIMIT": "4",
        "members State": "IDLE, DONE",
        "base Batch": "Job",
        "base_file Batch": "Job.kt",
        "overrides Batch.start": "Job",
        "base_file Remote": None,
        "fields Job": None,
        "methods Batch": None,
        "raises Job.reset": None,
    },
    "ruby": {
        "signature Mail.Box.send_to": "to, copies, rest, urgent, block",
        "default Mail.Box.send_to urgent": "false",
        "raises Mail.Box.send_to": "Bounce",
        "error_base Mail.Box.send_to": "Error",
        "message Mail.Box.send_to the address does not exist": "send_to",
        "callee Mail.Box.send_to": "valid?",
        "docstring Mail.Box.send_to Deliver one message to the owner.": "send_to",
        "methods Mail.Box": "send_to, retry_all, open",
        "constant Mail.Box.LIMIT": "25",
        "subclasses Mail.Error": "Bounce",
        "location Mail.Draft.body": "lib/mail.rb",
        "methods Mail.Draft": None,
        "methods lib.mail.Mail.Spool": None,
        "raises Mail.Box.retry_all": None,
    },
}


def build_index(files):
    return SymbolIndex(Corpus("project", "", {path: Document(path, text, "code") for path, text in files.items()}))


def extract_all_facts(index):
    extractor = FactExtractor(index)
    return [fact for symbol in index.symbols for fact in extractor.extract_facts(symbol, get_args(FactKind))]


@pytest.mark.parametrize("language", FILES_BY_LANGUAGE)
def test_facts_are_correct_or_left_out(language):
    index, expected = build_index(FILES_BY_LANGUAGE[language]), EXPECTED_ANSWERS[language]
    assert {(file.language.name, file.has_error) for file in index.files.values()} == {(language, False)}
    answers = {fact.question_key.strip(): fact.ground_truth.answer for fact in extract_all_facts(index)}
    assert {key: answers.get(key) for key in expected} == expected


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        ("c", {"wrap"}),
        ("cpp", {"Store.Compact", "Disk.Flush", "Disk.Put", "Log"}),
        ("csharp", {"Bag.Trim"}),
        ("kotlin", {"Job.reset"}),
        ("ruby", {"Mail.Box.purge", "Mail.Box.valid?"}),
    ],
)
def test_visibility_follows_the_rule_of_the_language(language, expected):
    symbols = build_index(FILES_BY_LANGUAGE[language]).symbols
    assert {symbol.local_name for symbol in symbols if symbol.is_private} == expected


@pytest.mark.parametrize(
    ("language", "name", "expected"),
    [
        ("c", "ring_push", "Append one value after the newest.\n@param value The payload."),
        ("csharp", "Add", "Puts `count` items in a `Cart`.\n@param count How many, if > 0."),
        ("kotlin", "start", "Execute once on the given `Pool`.\n@param pool where it runs"),
        ("ruby", "send_to", "Deliver one message to the owner.\n@param to the address"),
    ],
)
def test_doc_comment_markup_is_converted(language, name, expected):
    assert [symbol.doc for symbol in build_index(FILES_BY_LANGUAGE[language]).by_name[name] if symbol.doc] == [expected]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(sorted(FILES_BY_LANGUAGE)), st.integers(0, 1200), st.integers(1, 40))
def test_evidence_lines_exist_after_any_deletion(language, start, length):
    files = {path: text[:start] + text[start + length :] for path, text in FILES_BY_LANGUAGE[language].items()}
    index = build_index(files)
    for fact in extract_all_facts(index):
        assert all(fact.ground_truth.accepted)
        assert all(
            0 < line <= len(index.corpus.documents[path].lines) for path, line in fact.ground_truth.evidence_lines
        )


@pytest.mark.parametrize(
    ("path", "text", "expected_count"),
    [
        ("a.c", "int f(int a) {\n  return a;\n}\n", 0),
        ("a.cc", "int f(int a) {\n  return a;\n}\n", 1),
        ("a.cs", "class A {\n  int F(int a) {\n    return a;\n  }\n}\n", 1),
        ("a.kt", "fun f(a: Int): Int {\n  return a\n}\n", 1),
        ("a.rb", "def f(a)\n  return a\nend\n", 1),
    ],
)
def test_injected_raise_statements_have_the_syntax_of_the_language(path, text, expected_count):
    index = build_index({path: text})
    corpus, facts = inject_raise_statements(index.corpus, index, index.symbols)
    assert (len(facts), SymbolIndex(corpus).files[path].has_error) == (expected_count, False)


def test_a_default_on_a_prototype_is_not_mutated_in_the_source_file():
    index = build_index(CPP_FILES)
    facts = [fact for fact in extract_all_facts(index) if fact.kind == "default"]
    assert [fact.ground_truth.evidence_lines[-1] for fact in facts] == [("store.h", 7)]
    assert mutate_default_values(index.corpus, facts, "") == (index.corpus, {})


@pytest.mark.parametrize(
    ("other_paths", "text", "expected"),
    [
        (["a.c", "b.cc"], "int f(void);\n", "c"),
        (["b.cc"], "int f(void);\n", "cpp"),
        (["a.c"], "namespace a {\n}\n", "cpp"),
    ],
)
def test_header_language_depends_on_its_text_and_the_project(other_paths, text, expected):
    assert build_index({"a.h": text} | dict.fromkeys(other_paths, "")).files["a.h"].language.name == expected


def test_file_roles(tmp_path):
    test_paths = ["ring_test.cc", "ring_unittest.cpp", "test_ring.c", "Shop.Tests/Fixture.cs", "CartTests.cs",
                  "src/jvmTest/Fake.kt", "box_spec.rb"]  # fmt: skip
    code_paths = ["contest.c", "latest.cpp", "Contests/Prize.cs", "src/jvmMain/Job.kt", "inspec.rb"]
    files = dict.fromkeys([*test_paths, *code_paths, "Form.Designer.cs", "api.pb.h"], "\n// x\n")
    corpus = load_corpus(write_files(tmp_path, files | {"Stub.cs": "// <auto-generated/>\n"}))
    roles = {path: document.role for path, document in corpus.documents.items()}
    assert roles == dict.fromkeys(test_paths, "tests") | dict.fromkeys(code_paths, "code")


def test_data_card_names_each_language_without_examples():
    index = build_index(CPP_FILES | RUBY_FILES | {"a.swift": "let a = 1\n", "Makefile": "all:\n"})
    source = Span(path="store.cc", start_line=2, end_line=4)
    pair = Task(id="1", question="Where?", answer="store.cc", kind="location", symbol="store.Store.Put", source=source)
    card = build_data_card(index, [pair], [], {}, len)
    assert card.coverage_by_language[".swift"] == {"files": (0, 1)}
    assert card.format_coverage().split("\n")[1:] == [
        "  cpp: 1 of 10 public symbols and 2 of 2 files",
        "  no examples from: ruby (2 files), .swift (1 file), no suffix (1 file)",
    ]


def test_data_card_without_languages_loads():
    card = read_json_as(Path(__file__).parents[1] / "stored_runs/format-1/data/card.json", DataCard)
    assert card.coverage_by_language == {}
    assert "\n" not in card.format_coverage()
