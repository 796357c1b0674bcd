import pytest
from pydantic import BaseModel

from studyhall.core.errors import DataError
from studyhall.core.io import read_json_as, read_jsonl_as, write_json, write_jsonl


class Summary(BaseModel):
    step_count: int


def test_typed_readers_return_the_written_values(tmp_path):
    summaries = [Summary(step_count=1), Summary(step_count=2)]
    write_json(tmp_path / "summaries.json", summaries)
    write_jsonl(tmp_path / "summaries.jsonl", summaries)
    assert read_json_as(tmp_path / "summaries.json", list[Summary]) == summaries
    assert list(read_jsonl_as(tmp_path / "summaries.jsonl", Summary)) == summaries


def test_a_type_mismatch_names_the_location_and_omits_the_value(tmp_path):
    (path := tmp_path / "summaries.jsonl").write_text('{"step_count": 1}\n\n{"step_count": "hunter2"}\n')
    with pytest.raises(DataError, match=r"summaries\.jsonl, line 3: step_count is invalid") as error:
        list(read_jsonl_as(path, Summary))
    assert "hunter2" not in str(error.value)
    path.write_text("[]")
    with pytest.raises(DataError, match="the top-level value is invalid"):
        read_json_as(path, Summary)
