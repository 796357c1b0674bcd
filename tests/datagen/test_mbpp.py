from collections import Counter

import pytest
from support.models import ScriptedChatClient

from studyhall.core.errors import StudyError
from studyhall.datagen.sources.mbpp import generate_mbpp_traces
from studyhall.environments import sandbox
from studyhall.environments.execution import Problem
from studyhall.recipes.data import MbppDataConfig

REPLIES = ["```python\ndef one(): return 1\n```", "```python\ndef one(): return 2\n```"]


def generate_traces(**config_fields):
    problems = [Problem("Write one.", "assert one() == 1")]
    return generate_mbpp_traces(
        ScriptedChatClient(REPLIES), problems, MbppDataConfig(samples=2, **config_fields), 0, Counter()
    )


@pytest.mark.skipif(not sandbox.is_available(), reason="bubblewrap is unavailable")
def test_only_traces_that_pass_their_tests_are_kept():
    assert [trace.messages[-1].content for trace in generate_traces()] == REPLIES[:1]


def test_without_a_sandbox_traces_are_kept_only_if_verification_is_off(monkeypatch):
    monkeypatch.setattr(sandbox, "is_available", lambda: False)
    monkeypatch.delattr(sandbox.Sandbox, "run_tests")
    with pytest.raises(StudyError, match="needs bubblewrap"):
        generate_traces()
    assert len(generate_traces(verify=False)) == 2
