import pytest
import torch

from tercet.lm.packing import pack_branches


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@torch.no_grad()
def test_packed_branches_match_separate_forward_passes(build_random_model, family):
    model = build_random_model(family)
    prompts, branches = [[5, 9, 200, 31, 0], [7, 0]], [[[8, 9, 0], [4]], [[1, 2], [6, 7, 8, 9]]]
    batch = pack_branches(prompts, branches, model.device)
    hidden_states = model.compute_hidden_states(
        batch.inputs, attention_mask=batch.attention_mask, position_ids=batch.positions
    )
    actual = model.compute_logits(hidden_states.flatten(0, 1)[batch.source_indices])
    expected = [
        model.network(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
        for prompt, continuations in zip(prompts, branches, strict=True)
        for tokens in continuations
    ]
    torch.testing.assert_close(actual.log_softmax(-1), torch.cat(expected).log_softmax(-1), atol=1e-4, rtol=0)
    assert batch.targets.tolist() == [8, 9, 0, 4, 1, 2, 6, 7, 8, 9]
