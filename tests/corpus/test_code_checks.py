from support.projects import write_files

from studyhall.corpus.documents import load_corpus
from studyhall.corpus.symbols.code_checks import ApiCheck, has_syntax_error
from studyhall.corpus.symbols.index import SymbolIndex


def test_only_code_that_does_not_parse_is_a_syntax_error():
    assert not has_syntax_error("def (\n```python\nawait go()\n```\n```ts\nconst a: number = 1\n```\n```sh\nls (\n```")
    assert has_syntax_error("```python\ndef (\n```")
    assert has_syntax_error("1. Do:\n   ```ts\n   const = ;;; {\n   ```")
    assert has_syntax_error("```python\nprint(1,")


def test_only_undefined_names_are_reported(index, tmp_path):
    valid_code = (
        "import os, shop as s\nfrom shop.cart import Cart\ns.round_cents(s.money.helper()); Cart.total; os.anything"
    )
    assert ApiCheck(index).find_undefined_names(f"```python\n{valid_code}\n```") == []
    invalid_code = "import shop.nope\nfrom shop.cart import Basket, Cart\nshop.State; Cart.teleport()"
    assert ApiCheck(index).find_undefined_names(f"```python\n{invalid_code}\n```") == [
        "shop.State",
        "shop.cart.Basket",
        "shop.cart.Cart.teleport",
        "shop.nope",
    ]
    typescript_index = SymbolIndex(load_corpus(write_files(tmp_path / "rx", {"map.ts": "export function map() {}"})))
    answer = "```ts\nimport { map as m, type warp } from 'rx';\nimport { other } from 'elsewhere';\n```"
    assert ApiCheck(typescript_index).find_undefined_names(answer) == ["rx.warp"]
