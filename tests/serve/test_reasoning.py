"""A reasoning model through the official client. Expected values come from the Python API."""

import openai
import pytest

import tercet

PROMPT = "Bo calls Cy. Ann calls Bo. Connect Ann to Cy."


def test_answer_equals_the_python_api(reasoner_directory, create_client):
    options = {"sentences": 2, "pins": {0: "Ann calls Bo."}, "steps": 40}
    expected = " " + " ".join(tercet.load(reasoner_directory).generate([PROMPT], seed=3, **options))
    parameters = {"model": "reasoner", "prompt": PROMPT, "seed": 3, "temperature": 0.7, "extra_body": options}
    with tercet.Server(reasoner_directory, port=0) as server:
        client = create_client(server)
        assert [model.kind for model in client.models.list()] == ["reasoning"]
        assert client.completions.create(**parameters).choices[0].text == expected
        chunks = client.completions.create(**parameters, stream=True)
        assert "".join(chunk.choices[0].text for chunk in chunks) == expected
        [choice] = client.completions.create(**parameters, max_tokens=2).choices
        assert (choice.text, choice.finish_reason) == (" Ann calls", "length")
        with pytest.raises(openai.BadRequestError, match="at most 128 for sentences"):
            client.completions.create(**parameters | {"extra_body": {"sentences": 129}})
