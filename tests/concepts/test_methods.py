import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tercet.concepts.backends import numpy_backend, torch_backend
from tercet.concepts.methods import METHODS
from tercet.concepts.methods.base import MethodInitInputs, sample_visible_counts
from tercet.concepts.networks.architecture import MethodArchitecture
from tercet.concepts.settings import PredictSettings
from tercet.concepts.train.settings import ConceptSettings
from tercet.errors import ModelError

DIMENSION = 32
SMALL_SIZES = {"width": 64, "layers": 2, "context_layers": 2, "denoiser_layers": 2, "codebooks": 3}
FORMAT_4_PREFIXES = {
    "context_encoder.input_projection": "reader.into",
    "context_encoder": "reader",
    "query_head.input_projection": "probe.into",
    "query_head": "probe",
    "end_log_prior": "ends",
}
FORMAT_1_PREFIXES = {"context_encoder.input_projection": "context_in", "context_encoder.layers": "contextualizer"}


def build_method(name, xp=torch_backend):
    return METHODS[name](xp, DIMENSION, ConceptSettings(method=name, **SMALL_SIZES).architecture)


def build_initialized_method(name, concepts, codebooks):
    method, end_of_text = build_method(name), torch.full((DIMENSION,), -3.0)
    method.initialize_from_data(MethodInitInputs(lambda: codebooks, lambda count: concepts[:count], end_of_text, 5.0))
    return method


@pytest.fixture(params=METHODS)
def method_name(request):
    return request.param


@pytest.fixture
def random_method(method_name):
    torch.manual_seed(0)
    method = build_initialized_method(method_name, torch.randn(50, DIMENSION), torch.randn(3, 8, DIMENSION))
    for parameter in method.parameters():
        parameter.data.normal_(0, 0.2)
    return method.requires_grad_(False)


def compute_seeded_losses(method, concepts, targets):
    torch.manual_seed(1)
    return method.compute_losses(concepts, targets, torch.ones(targets.shape[:2], dtype=torch.bool))


def test_prediction_is_causal(random_method):
    """Position i attends to concepts up to i and predicts concept i + 1, so concept 3 affects positions 3 and up."""
    sequence = torch.randn(16, 7, DIMENSION)
    concepts, targets = sequence[:, :-1], sequence[:, 1:]
    perturbed = concepts.clone()
    perturbed[:, 3] += 1
    before, after = (compute_seeded_losses(random_method, inputs, targets) for inputs in (concepts, perturbed))
    assert ((after - before).abs().amax(0) > 1e-6).tolist() == [False] * 3 + [True] * 3


@pytest.mark.parametrize("method_name", [name for name in METHODS if name != "contrastive"])
def test_noisy_target_affects_only_its_own_position(random_method):
    sequence = torch.randn(16, 7, DIMENSION)
    concepts, targets = sequence[:, :-1], sequence[:, 1:]
    perturbed = targets.clone()
    perturbed[:, 3] += 1
    before, after = (compute_seeded_losses(random_method, concepts, inputs) for inputs in (targets, perturbed))
    assert ((after - before).abs().amax(0) > 1e-6).nonzero().tolist() == [[3]]


def test_cached_padded_context_matches_uncached(random_method):
    sequence, candidates = torch.randn(2, 5, DIMENSION), torch.randn(2, 3, DIMENSION)
    encoder = random_method.context_encoder
    cached = encoder.append_concepts(encoder(sequence[:, :4], torch.tensor([4, 2])), sequence[[0, 1], [4, 2]])
    scores = random_method.score_candidates(cached, candidates)
    *_, samples = random_method.iter_sampling_steps(
        cached, 2, list(map(np.random.default_rng, (0, 1))), PredictSettings()
    )
    for row, length in enumerate([5, 3]):
        uncached = encoder(sequence[row : row + 1, :length])
        [expected_scores] = random_method.score_candidates(uncached, candidates[row : row + 1])
        *_, [expected_samples] = random_method.iter_sampling_steps(
            uncached, 2, [np.random.default_rng(row)], PredictSettings()
        )
        torch.testing.assert_close(scores[row], expected_scores, atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(samples[row], expected_samples, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("method_name", "prefixes"),
    [*((name, FORMAT_4_PREFIXES) for name in METHODS if name != "sonar-llm"), ("two-tower", FORMAT_1_PREFIXES)],
)
def test_weights_load_from_keys_of_older_formats(method_name, prefixes, random_method, tmp_path):
    expected = stored = random_method.state_dict()
    for current_prefix, stored_prefix in prefixes.items():
        stored = {key.replace(current_prefix, stored_prefix): tensor for key, tensor in stored.items()}
    assert stored.keys() != expected.keys()
    save_file(stored, tmp_path / "weights")
    for xp in (numpy_backend, torch_backend):
        tensors = xp.get_tensors(build_method(method_name, xp).load_weights(tmp_path / "weights"))
        actual = {key: torch_backend.asarray(tensor) for key, tensor in tensors.items()}
        torch.testing.assert_close(actual, dict(expected), atol=0, rtol=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("device", ["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def test_numpy_matches_torch(method_name, random_method, device, tmp_path):
    save_file(random_method.state_dict(), tmp_path / "weights")

    def sample_and_score(xp, device):
        method = build_method(method_name, xp).load_weights(tmp_path / "weights", device)
        concepts = xp.asarray(np.random.default_rng(0).standard_normal((3, 8, DIMENSION), np.float32), device=device)
        context = method.context_encoder(concepts[:, :4], xp.asarray([4, 2, 0], device=device))
        context = method.context_encoder.append_concepts(context, concepts[:, 4])
        *_, samples = method.iter_sampling_steps(
            context, 2, list(map(np.random.default_rng, range(3))), PredictSettings()
        )
        return map(xp.to_numpy, (samples, method.score_candidates(context, concepts[:, 5:])))

    for actual, expected in zip(
        sample_and_score(numpy_backend, "cpu"), sample_and_score(torch_backend, device), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=2e-3, rtol=2e-3, strict=True)


@pytest.mark.parametrize("xp", [numpy_backend, torch_backend], ids=["numpy", "torch"])
@pytest.mark.parametrize("changes", [{"out.bias": None}, {"out.bias": torch.zeros(1)}, {"out.scale": torch.zeros(1)}])
def test_missing_reshaped_or_unexpected_tensor_is_rejected(xp, changes, tmp_path):
    tensors = build_method("mse").state_dict() | changes
    save_file({key: tensor for key, tensor in tensors.items() if tensor is not None}, tmp_path / "weights")
    with pytest.raises(ModelError, match=f"The tensor {min(changes)} in"):
        build_method("mse", xp).load_weights(tmp_path / "weights")


@pytest.mark.parametrize("name", [*SMALL_SIZES, "method", "size", "schedule", "weighting"])
def test_missing_architecture_setting_is_rejected(name):
    settings = ConceptSettings(**SMALL_SIZES).to_dict()
    del settings[name]
    with pytest.raises(ModelError, match=f"missing required field `{name}`"):
        MethodArchitecture.from_settings(settings)


def test_regression_averages_two_modes_and_other_methods_sample_both(method_name):
    """One context has two equally probable continuations. All three are centroids of the first codebook."""
    scales = torch.tensor([2, 0.02, 0.01])[:, None, None]
    codebooks = torch.randn(3, 8, DIMENSION, generator=torch.manual_seed(3)) * scales
    codebooks[0, :3] /= 2
    context, left, right = codebooks[0, :3]
    torch.manual_seed(0)
    method = build_initialized_method(method_name, torch.stack([left, right] * 20), codebooks)
    concepts, targets = context.expand(128, 1, -1), torch.stack([left, right] * 64)[:, None]
    optimizer, step_count = torch.optim.Adam(method.parameters(), 4e-3), 450 if "tower" in method_name else 150
    for step in range(step_count):
        optimizer.param_groups[0]["lr"] = 4e-3 * (1 - step / step_count)
        method.compute_losses(concepts, targets, torch.ones(128, 1, dtype=torch.bool)).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    settings = PredictSettings(top_k=40) if method_name == "contrastive" else PredictSettings()
    with torch.no_grad():
        *_, [samples] = method.iter_sampling_steps(
            method.context_encoder(concepts[:1]), 400, [np.random.default_rng(0)], settings
        )
    projections = (samples - left) @ (right - left) / (right - left).square().sum()  # 0 at `left`, and 1 at `right`
    if method_name in ("mse", "sonar-llm"):  # which has its squared error outside `WindowObjective`
        assert projections.tolist() == pytest.approx([0.5] * 400, abs=0.02)
    elif method_name == "contrastive":
        assert 0.3 < (projections > 0.5).float().mean() < 0.7
    else:
        assert 0.35 < (projections.abs() < 0.2).float().mean() < 0.65
        assert 0.35 < ((projections - 1).abs() < 0.2).float().mean() < 0.65


def test_context_dropout_applies_to_short_sequences():
    """Upstream drops floor(0.15·(length − 1)) positions, which is 0 for a length of 5."""
    torch.manual_seed(0)
    visible_counts = sample_visible_counts(torch.zeros(4000, 5, 1), 0.15)
    assert (visible_counts == 0).float().mean(0).tolist() == pytest.approx([0.15] * 5, abs=0.02)


@pytest.mark.parametrize("name", ["mse", "one-tower", "two-tower"])
def test_largest_preset_matches_paper_parameter_count(name):
    with torch.device("meta"):
        method = METHODS[name](torch_backend, 1024, ConceptSettings(method=name, size="1.6b").architecture)
    assert sum(weight.numel() for weight in method.parameters()) == pytest.approx(1.6e9, rel=0.05)
