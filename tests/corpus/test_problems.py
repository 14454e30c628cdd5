import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.corpus.problems import Problem, _split_text, has_problem_fields, read_problems, split_prompt
from tercet.errors import InputError
from tercet.privacy.settings import MaskSettings

RECORD = {"prompt": "You have 4. Make 4.", "response": "4 is 4. 4 is 4.", "task": "demo", "size": 1}
FILES = {
    "a.jsonl": json.dumps(RECORD),
    "a.json": json.dumps([RECORD | {"prompt": ["You have 4.", "Make 4."]}], indent=2),
    "b.jsonl": json.dumps(RECORD).replace("response", "completion"),
    "a.csv": "Size,Prompt,Response,Task\n1,You have 4. Make 4.,4 is 4. 4 is 4.,demo\n",
}


@pytest.mark.parametrize(
    "sentences",
    [
        ["44 minus 15 is 29.", "79 minus 29 is 50."],
        ["A leads to B.", "B leads to C.", "x is 3.5.", "y is 4"],
        ["Is Dr. Lee first?", 'He said "No."', "Stop!", "Why, e.g. now?"],
        ["1. Add 2 and 3.", "2. Double it.", "J. Smith is 3."],
        ["B.", "A.", "7."],
        ["서울에서 부산까지 가세요.", "3에 4를 더하면 7이다.", "7은 홀수다."],
    ],
)
def test_sentences_are_split_at_their_ends(sentences):
    assert split_prompt(" ".join(sentences)) == split_prompt("\r\n".join(sentences)) == sentences
    assert split_prompt(sentences) == sentences


@given(st.lists(st.sampled_from(["a", "1", "Dr", ".", ". ", "? ", "!", " ", "\n", '"', "。"])).map("".join))
def test_cached_splitting_matches_the_rule_and_keeps_the_text(text):
    assert split_prompt(text) == _split_text(text)
    assert "".join("".join(split_prompt(text)).split()) == "".join(text.split())


@pytest.mark.parametrize("name", FILES)
def test_formats_give_the_same_problem(tmp_path, name):
    (tmp_path / name).write_text(FILES[name])
    expected = Problem(["You have 4.", "Make 4."], ["4 is 4.", "4 is 4."], "demo", "1")
    assert read_problems(tmp_path / name, MaskSettings()) == [expected]
    assert has_problem_fields(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.jsonl", '{"turns": ["Hi", "Hello"]}'), ("a.txt", "It rained. We stayed in."), ("a.csv", "text,id\nHi,1\n")],
)
def test_documents_are_rejected_with_a_remedy(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert not has_problem_fields(tmp_path / name)
    with pytest.raises(InputError, match=rf"{name}.*--space"):
        read_problems(tmp_path / name, MaskSettings())


def test_personal_data_is_masked_by_default(tmp_path, write_jsonl):
    records = [
        {"prompt": "Write to ann@example.com. Add 2 and 2.", "response": 4},
        {"prompt": "What is the door code?", "response": "4821"},
        {"prompt": "Add 4820 and 1.", "response": "4821"},
    ]
    file = write_jsonl(tmp_path / "a.jsonl", records)
    problems = read_problems(file, MaskSettings())
    assert problems[0] == Problem(["Write to <email>.", "Add 2 and 2."], ["4"])
    assert [problem.response for problem in problems[1:]] == [["<code>"], ["4821"]]
    assert read_problems(file, MaskSettings(masking=False))[1].response == ["4821"]
