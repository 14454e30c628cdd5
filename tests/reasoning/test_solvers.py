import pytest
import torch

import tercet
from tercet.reasoning.baselines.settings import BaselineGenerateSettings
from tercet.reasoning.baselines.solvers.base import SolverConfig
from tercet.reasoning.baselines.solvers.diffusion import MaskedDiffusionSolver
from tercet.reasoning.baselines.solvers.network import WINDOW_RADIUS, SolverNetwork
from tercet.reasoning.baselines.solvers.tokenizer import ProblemTokenizer

SENTENCES = ["Rome leads to Oslo.", "Oslo leads to Rome.", "서울에서 부산으로 갑니다.", "부산에서 서울로 갑니다."]


@pytest.fixture(scope="module")
def tokenizer():
    return ProblemTokenizer.from_sentences(SENTENCES * 3)


def test_name_is_one_token_at_any_position(tokenizer):
    first, second, third, fourth = tokenizer.encode_passages([[sentence] for sentence in SENTENCES])
    assert len(first) == 6 and (first[0], first[3]) == (second[3], second[0])
    assert (third[0], third[2]) == (fourth[2], fourth[0])
    passage = ["Pi is 3.14.", "Unseen: 대구", "Why?"]
    [tokens] = tokenizer.encode_passages([passage])
    assert tokenizer.decode_passage(tokens + first) == passage
    assert sum(token in tokenizer.sentence_end_tokens for token in tokens) == 3


def test_cached_decoding_matches_one_pass():
    torch.manual_seed(0)
    network, cache = SolverNetwork(20, 64, 2, is_causal=True), {}
    x = network.embed_tokens(torch.randint(20, (2, 12)))
    states = [network(x[:, :3], cache=cache)]
    states += [network(x[:, :stop][:, -WINDOW_RADIUS - 1 :], cache=cache) for stop in range(4, 13)]
    torch.testing.assert_close(torch.cat(states, 1), network(x), atol=1e-4, rtol=0)


def test_canvas_ignores_padding_and_grows_with_the_prompt(tokenizer):
    torch.manual_seed(0)
    solver, canvas = MaskedDiffusionSolver(tokenizer, SolverConfig(64, 2, 66, 25, 6, 25 / 46)), torch.randn(2, 5, 64)
    expected = solver.encode_canvas([[5, 6]], canvas[:1])
    torch.testing.assert_close(solver.encode_canvas([[5, 6], [7] * 9], canvas)[:1], expected, atol=1e-4, rtol=0)
    # Two arms of 8 edges have a prompt of 87 tokens, and an answer of 49.
    assert (
        solver.choose_canvas_length(66) < 49 <= min(solver.choose_canvas_length(87), solver.choose_canvas_length(66, 8))
    )


def test_token_solver_repeats_sentences_in_a_long_answer(tmp_path, write_jsonl, run_cli, monkeypatch):
    """A dialogue baseline would stop at 16 sentences, and its guard would reject this answer as recited."""
    response = [f"Step {index % 10} of {index // 10}." for index in range(20)]
    file = write_jsonl(tmp_path / "a.jsonl", [{"prompt": "Count.", "response": response}] * 200)
    tercet.train_baseline(file, tmp_path / "model", base="scratch-tiny", epochs=2)
    model = tercet.load(tmp_path / "model")
    assert model.generate(["Count."]) == response
    assert model.generate(["Count."], sentences=3) == response[:3]
    assert len(model.generate(["Count."], sentences=21)) == 21
    monkeypatch.setattr(tercet.Baseline, "generate", lambda self, prompt, **options: [str(options)])
    temperature = BaselineGenerateSettings.temperature  # the option's default, but not this model's
    result = run_cli("think", "generate", tmp_path / "model", "Count.", "--temperature", temperature)
    assert result.stdout.strip() == str({"temperature": temperature})
