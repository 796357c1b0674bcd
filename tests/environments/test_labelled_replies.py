"""Grade real replies of SmolLM2-360M-Instruct and granite-4.0-350m to synthetic questions.

Each row has the first reply and the reply to the follow-up turn, if there was one. The rows are model-labelled:
`correct` and `incorrect` describe the last reply, and `retracted` is a correct first reply with an incorrect last one.
The parser was adjusted on the `development` set, and not on the `held-out` set.
"""

from collections import Counter
from pathlib import Path

import pytest
from support.projects import read_jsonl_rows

from studyhall.environments.scorers.short_answer import get_answer_type, match_short_answer
from studyhall.environments.task import Task


@pytest.mark.parametrize(("set_name", "max_text_false_rejects"), [("development", 5), ("held-out", 5)])
def test_no_false_accepts_and_few_false_rejects(set_name, max_text_false_rejects):
    correct_counts, false_reject_counts = Counter(), Counter()
    for row in read_jsonl_rows(Path(__file__).with_name("labelled_replies.jsonl")):
        task = Task(id="t", answer="", **row["task"])
        is_accepted = match_short_answer(task, row["replies"][-1])
        assert row["label"] == "correct" or not is_accepted, row
        if row["set"] == set_name and row["label"] == "correct":
            group = "text" if get_answer_type(task) == "text" else "typed"
            correct_counts[group] += 1
            false_reject_counts[group] += not is_accepted
    print(f"{set_name}: false rejects {dict(false_reject_counts)} of {dict(correct_counts)}")
    assert false_reject_counts["typed"] <= 0.02 * correct_counts["typed"]
    assert false_reject_counts["text"] <= max_text_false_rejects
