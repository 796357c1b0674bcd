import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studyhall.environments.scorers.short_answer import format_answer, get_answer_type, has_value, match_short_answer
from studyhall.environments.task import Task


def make_task(*accepted, question="What is `quantity` in `Cart.add`?", **fields):
    return Task(id="t", question=question, answer=accepted[0], accepted=list(accepted), **fields)


# Each case lists correct values, incorrect values, and replies that hold no single value and get a follow-up turn.
CASES = [
    (
        make_task("lib/cart.py", kind="location"),
        [
            "lib/cart.py",
            "./lib/cart.py:12",
            "`lib/cart.py`.",
            "lib\\cart.py",
            '"lib/cart.py"',
            "**lib/cart.py**",
            "lib/cart.py:4:def add(x):",
        ],
        ["cart.py", "tests/lib/cart.py", "lib/old_cart.py", "lib/cart.pyi", "lib/Cart.py", "not found"],
        [
            "It is in lib/cart.py",
            "lib/cart.py or lib/tax.py",
            "lib/cart.py\nlib/tax.py",
            "lib/cart.py?",
            "lib/cart.py:4: no",
        ],
    ),
    (
        make_task("1", kind="default"),
        ["1", "1.0", "`quantity=1`", "quantity: int = 1"],
        ["10", "-1", "0.1", '"1"', "True"],
        ["It is not 1", "1 or None", "price=1", "def add(price=1, quantity=2)"],
    ),
    (make_task("None", kind="default"), ["None", "none."], ["null", '"None"', "Nonesuch"], ["not None"]),
    (make_task('"utf-8"', kind="default"), ["'utf-8'", "utf-8"], ["utf-8-sig", '"UTF-8"'], ['"ascii" or "utf-8"']),
    (make_task('"10"', kind="default"), ["'10'"], ["10"], []),
    (make_task('" "', kind="default"), ["' '"], ['""', '"  "'], []),
    (make_task("(1, 2)", kind="default"), ["(1,2)"], ["(2, 1)", "[1, 2]"], []),
    (make_task("...", kind="default"), ["...", "`...`"], ["."], []),
    (make_task("lambda x: x is not None", kind="default", fact="f"), ["lambda x: x is not None"], ["None"], []),
    (
        make_task("ValueError", kind="raises"),
        ["ValueError", "raise ValueError", "builtins.ValueError", 'ValueError("bad input")'],
        ["KeyError", "valueerror", "MyValueError", "ValueError.args"],
        ["ValueError, KeyError", "ValueError/KeyError", "ValueError (or is it?)", "never ValueError"],
    ),
    (
        make_task("total", kind="docstring", symbol="shop.cart.Cart.total"),
        ["total", "def total", "Cart.total()", "shop.Cart.total"],
        ["Container.total", "subtotal"],
        ["total() or add()"],
    ),
    (make_task("shop", kind="import"), ["shop"], ["web.shop", "shop.cart"], []),
    (
        make_task("item", "quantity", kind="signature", match="sequence"),
        [
            "item, quantity",
            "`item` and `quantity`",
            "def add(self, item: dict[str, int], *, quantity=(1, 2)) -> None:",
            "(item, quantity?: number)",
            "1. item\n2. quantity",
        ],
        ["quantity, item", "item", "item, quantity, price"],
        ["item or quantity", "item, quantity: is not one", "add(item, quantity): that is wrong", "not item, quantity"],
    ),
    (
        make_task("OPEN", "PAID", kind="members", match="set"),
        ["PAID and OPEN", "- State.OPEN\n- State.PAID", '["OPEN", "PAID"]'],
        ["OPEN", "OPEN, PAID, VOID", "OPEN, OPEN"],
        ["OPEN but not PAID"],
    ),
    (make_task("Base", kind="base", match="set"), ["Base[T]", "core.Base"], ["Base, Mixin", "Other(Base)"], []),
    (make_task("cls", "x", kind="signature", match="sequence"), ["cls, x"], ["x"], []),
    (make_task("80", "443", match="set"), ["443 and 80", "[80, 443]"], ["80"], []),
    (make_task("1000"), ["1,000", "1_000", "1e3", "0x3e8"], ["100", "1.000"], ["over 1000", "1000 or 2000", "10,00"]),
    (make_task("3.10"), ["3.10"], ["3.1"], []),
    (make_task("no"), ["No.", "false"], ["Yes"], ["I have no idea.", "no idea", "unknown"]),
    (make_task("TCP"), ["tcp"], ["UDP"], ["TCP or UDP"]),
    (make_task("max_items"), ["max_items"], ["MAX_ITEMS"], []),
    (make_task("store managers"), ["The Store Managers."], ["cashiers"], ["It is not the store managers"]),
    (make_task("-v"), ["`-v`"], ["-V"], []),
    (make_task("0", "no limit"), ["0.0", "No limit"], ["1"], []),
    (make_task("csv, json", question="Which formats?"), ["JSON and CSV"], ["csv"], []),
    (make_task("lint, test", question="In which order?"), ["lint, test"], ["test, lint"], []),
    (make_task("not found", match="absent"), ["Not found.", "none"], ["cart.py"], ["It is not found in a.py but b.py"]),
]
SLOT_TEMPLATES = ["{}", "Answer: {}", "I read a.py and b.py.\n\n**Answer:** {}", "Answer: x\nNo. The answer is {}"]


@pytest.mark.parametrize(("task", "correct", "incorrect", "malformed"), CASES, ids=[case[0].answer for case in CASES])
def test_only_one_value_equal_to_an_accepted_answer_is_correct(task, correct, incorrect, malformed):
    for template in SLOT_TEMPLATES:
        values = [*correct, *incorrect, *malformed, ""]
        assert [value for value in values if match_short_answer(task, template.format(value))] == correct
        assert [value for value in values if has_value(task, template.format(value))] == correct + incorrect


@pytest.mark.parametrize(
    "reply", ["**Answer: 25**", "### Final answer:\n```python\n25\n```", "Look.\r\nanswer: 25\r\n"]
)
def test_markdown_around_the_slot_is_ignored(reply):
    assert match_short_answer(make_task("25"), reply)


@pytest.mark.parametrize(
    "reply", ["Wrong answer: 25", "I doubt that the answer is 25", "Answer: 25\nNo, it is 30.", "25\nAnswer: 30"]
)
def test_only_a_final_slot_counts(reply):
    assert not match_short_answer(make_task("25"), reply)


@pytest.mark.parametrize(
    ("task", "reply", "expected"),
    [
        (make_task("None", kind="default"), '{"value": null}', True),
        (make_task("False", kind="default"), '```json\n{\n  "value": false\n}\n```', True),
        (make_task('""', kind="default"), '{"value": ""}', True),
        (make_task('"utf-8"', kind="default"), 'Answer: {"value": "utf-8"}', True),
        (make_task("a", "b", match="sequence"), '{"names": ["a", "b"]}', True),
        (make_task("a", "b", match="sequence"), '{"names": ["b", "a"]}', False),
        (make_task("25"), '{"number": 25, "value": 30}', False),
        (make_task("25"), '{"number": [25, 30]}', False),
        (make_task("a", "b", match="set"), 'Answer: [{"names": ["a", "b"]}', True),
        (make_task("25"), '[{"number": 25}, {"number": 30}]', False),
        (make_task("a", "b", match="set"), '{"Cart": {"a": "a", "b": "b"}}', True),
        (make_task("a", "b", match="set"), '{"names": [{"name": "a"}, {"name": "b"}]}', True),
        (make_task("a", "b", match="set"), '{"a": "a", "b": "absent"}', False),
        (make_task("a", "b", match="set"), '{"excluded": [{"name": "a"}, {"name": "b"}]}', False),
        (make_task("25"), '{"not": 25}', False),
        (make_task("cart.py"), '{"file_path": "not cart.py"}', False),
    ],
)
def test_the_json_object_of_a_follow_up_turn_is_a_slot(task, reply, expected):
    assert match_short_answer(task, reply) == expected


def test_a_path_may_start_with_the_name_of_the_corpus(index):
    task = make_task("cart.py", kind="location")
    assert match_short_answer(task, "shop/cart.py", index.corpus)
    assert not match_short_answer(task, "tests/cart.py", index.corpus)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("src/app.py", "path"),
        ("-2.5", "number"),
        ("'a b c d e f'", "literal"),
        ("KeyError", "name"),
        ("a, b, c, d, e, f", "list"),
        ("Yes", "boolean"),
        ("30 seconds", "text"),
        ("It retries twice and then gives up.", "sentence"),
        ("It raises KeyError.", "sentence"),
        ("\u91cd\u8bd5\u4e24\u6b21\uff0c\u7136\u540e\u653e\u5f03\u3002", "sentence"),
        ("Yes, unless the cache is cold", "sentence"),
    ],
)
def test_the_type_of_a_users_answer_is_inferred(answer, expected):
    assert get_answer_type(make_task(answer)) == expected


WORDS = st.lists(st.sampled_from(["not", "maybe", "it", "is", "never", "I think", "or"]), min_size=1, max_size=3)
FRAGMENTS = [
    "Answer:",
    "**",
    "`",
    "```",
    "(",
    ")",
    "[",
    "<",
    '"',
    "'",
    "\\",
    ",",
    "\n",
    " ",
    "=",
    ":",
    "1",
    "e",
    ".",
    "a",
]


@settings(derandomize=True, max_examples=300)
@given(st.sampled_from(CASES), WORDS, st.sampled_from(["{words} {value}", "{value} {words} x", "{value}, {words} x"]))
def test_words_around_the_value_are_never_accepted(case, words, template):
    text = template.format(words=" ".join(words), value=case[1][0])
    assert not match_short_answer(case[0], text)
    assert not match_short_answer(case[0], format_answer(text))


@settings(derandomize=True, max_examples=300)
@given(st.sampled_from(CASES), st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join))
def test_text_before_the_slot_changes_no_grade(case, text):
    task, correct, incorrect, _ = case
    assert match_short_answer(task, format_answer(correct[0], text))
    assert not match_short_answer(task, format_answer(incorrect[0], f"{text} {correct[0]}"))
    assert has_value(task, text) or not match_short_answer(task, text)
