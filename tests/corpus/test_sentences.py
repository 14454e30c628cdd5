import json
import shutil
import unicodedata
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tercet
from tercet.corpus.sentences import split_sentences


@given(
    st.text(st.sampled_from([*"Ab.?!,`$~\n \t가다요😊", "\u00a0"]) | st.characters(codec="utf-8"), max_size=120),
    st.integers(1, 50),
)
def test_segments_respect_max_chars_and_concatenate_to_text(text, max_chars):
    segments = split_sentences(text, max_chars)
    assert "".join(segments) == text and all(0 < len(segment) <= max_chars for segment in segments)


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Kim paid $3.50 for it. ", "Was it late? ", "Yes!"],
        ["This line is\nwrapped by hand.\n", "A heading\n\n", "and a paragraph"],
        ["안녕하세요. ", "LCM은 문장을 예측한다."],
        ["ㅋㅋ 진짜 웃기다 ", "내일 봐요 ", "밥은 먹었어"],
        ["One is here. ", "Two is too. ", "내일 학교에서 봐요."],
        ["길을 가다 친구를 만났어"],
        ["너무 예쁘다 생각했어"],
        ["Done.. ", "See [12 34 56 78 90 12 34 56 78 90 12] <a href='x"],
        ["Let H = (N (H), A(H)) be a graph."],
        ["Play it in E♭ now. ", "It fits."],
        ["Write `y = ok ? A : b` there."],
        ["As $k! > 2^k$, we are done."],
        ["It was $5. ", "Then it was $6. ", "Fine."],
        ["Run this:\n", "```py\nA = 1. B = 2\n\nPrint(A)\n```\n", "It works."],
        ["$$\\begin{aligned}\nA. B\n\\end{aligned}$$\n", "This is one. ", "This is two."],
        ["~~~\n", "So sleepy. ", "Good night."],
        ["- Run:\n", "    ```\n    A = 1\n    B = 2\n    ```\n", "Done."],
        ["# Title\n", "1. First step. ", "Do it.\n", "- a point\n", "- another"],
        ["Is it late?", "I think so."],
        ["See https://a.com/find?Name=1. ", "It helps."],
        ["Nice one. 😊 ", "How was it?"],
    ],
)
def test_boundaries_in_composed_and_decomposed_text(sentences):
    assert split_sentences("".join(sentences)) == sentences
    decomposed = [unicodedata.normalize("NFD", sentence) for sentence in sentences]
    assert split_sentences("".join(decomposed)) == decomposed


def test_split_command_prints_one_line_per_document(run_cli, tmp_path, write_jsonl):
    (tmp_path / "a.txt").write_text("One is here. Two is too.\n\n\nThree.\n")
    write_jsonl(tmp_path / "b.jsonl", [{"turns": ["Hi. You there?", "Yes"]}, {"sentences": ["Kept. As given."]}])
    output = run_cli("concepts", "split", tmp_path / "a.txt", tmp_path / "b.jsonl").stdout.splitlines()
    expected = [["One is here.", "Two is too."], ["Three."], ["Hi.", "You there?", "Yes"], ["Kept. As given."]]
    assert list(map(json.loads, output)) == [{"sentences": sentences} for sentences in expected]


def test_blank_line_in_fenced_code_does_not_end_document(run_cli, tmp_path):
    (tmp_path / "a.md").write_text("Run:\n```\na\n\nb\n```\nThat was code. It works.\n\nNext.\n")
    output = run_cli("concepts", "split", tmp_path / "a.md").stdout.splitlines()
    expected = [["Run:", "```\na\n\nb\n```", "That was code.", "It works."], ["Next."]]
    assert [json.loads(line)["sentences"] for line in output] == expected


@pytest.fixture(scope="module")
def sat_directory(tmp_path_factory):
    """A random SaT model in the hub's layout: an XLM-R token classifier in ONNX, and its tokenizer."""
    import string

    import torch
    from transformers import XLMRobertaForTokenClassification, XLMRobertaTokenizer
    from wtpsplit.configs import SubwordXLMConfig

    directory = tmp_path_factory.mktemp("sat")
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, "."]
    tokenizer = XLMRobertaTokenizer(vocab=[(token, -1.0) for token in tokens])
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = SubwordXLMConfig(vocab_size=len(tokenizer) + 1, num_labels=1, initializer_range=1.0, **sizes)
    torch.manual_seed(0)

    class ExportedClassifier(XLMRobertaForTokenClassification):
        def forward(self, input_ids, attention_mask):
            states = self.roberta.embeddings(input_ids)
            return (
                self.classifier(
                    self.roberta.encoder.layer[0](states, 1e4 * (attention_mask.float()[:, None, None] - 1))
                )
                - 5
            )

    names, example = ["input_ids", "attention_mask", "logits"], (torch.zeros(1, 4).long(), torch.ones(1, 4).half())
    axes = {name: {0: "batch", 1: "length"} for name in names}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            ExportedClassifier(config).eval(),
            example,
            directory / "model_optimized.onnx",
            input_names=names[:2],
            output_names=names[2:],
            dynamic_axes=axes,
            dynamo=False,
        )
    config.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return str(directory)


def test_space_stores_copy_of_sat_model(sat_directory, encoder_directory, stories_file, tmp_path):
    sat_copy, text = shutil.copytree(sat_directory, tmp_path / "sat"), "the rain came down all day we stayed in"
    tercet.train_space(
        stories_file, tmp_path / "s", sat=sat_copy, encoder=encoder_directory, decoder="scratch-tiny", epochs=1
    )
    shutil.rmtree(sat_copy)
    assert tercet.load(tmp_path / "s").sentences(text) == [p.strip() for p in split_sentences(text, sat=sat_directory)]


def test_sat_boundaries_match_wtpsplit(sat_directory, run_cli, tmp_path):
    from wtpsplit import SaT

    text = "the rain came down all day we stayed in and read nobody called until late at night"
    expected = SaT(sat_directory, sat_directory, ort_providers=["CPUExecutionProvider"]).split(text)
    assert 1 < len(expected) < 40 and split_sentences(text, sat=sat_directory) == expected
    (tmp_path / "a.txt").write_text(text)
    output = run_cli("concepts", "split", tmp_path / "a.txt", "--sat", sat_directory).stdout
    assert json.loads(output)["sentences"] == [segment.strip() for segment in expected]
    mixed = f"  {text}\n\n안녕 😊 `a long stretch of code`\n```\nfenced\n```\n"
    segments = split_sentences(mixed, 30, sat_directory)
    assert "".join(segments) == mixed and max(map(len, segments)) <= 30
    assert any("`a long stretch of code`" in segment for segment in segments)
    result = run_cli("concepts", "split", tmp_path / "a.txt", "--sat", tmp_path, should_succeed=False)
    assert "could not be loaded" in result.stderr
