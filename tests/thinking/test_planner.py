import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tercet.concepts.backends import numpy_backend, torch_backend
from tercet.concepts.networks import diffusion
from tercet.concepts.settings import SamplerSettings
from tercet.inference.steps import run_steps
from tercet.thinking.evenness import SurprisalRegressor
from tercet.thinking.guides import create_guide
from tercet.thinking.planner import DenoiserConditioning, Planner, PlannerArchitecture
from tercet.thinking.settings import PlanSettings
from tercet.thinking.window_sampler import PlanState, WindowSampler

DIMENSION = 6
ARCHITECTURE = PlannerArchitecture(
    size="small", schedule="quadratic", hidden_size=64, context_layer_count=1, denoiser_layer_count=2, window=8
)


def build_planner(lengths, has_correction=True, steering_vectors=None, pinned_indices=()):
    """Return a random planner, and its conditioning for plans of `lengths`."""
    torch.manual_seed(0)
    planner = Planner(torch_backend, DIMENSION, ARCHITECTURE).requires_grad_(False)
    planner.noise_estimator.variances.copy_(torch.linspace(0.2, 3, DIMENSION))
    if has_correction:
        planner.out.weight.normal_(std=0.1)
    batch_size, max_length = len(lengths), max(lengths)
    context = planner.encode_context(
        torch.randn(3, DIMENSION).expand(batch_size, 3, DIMENSION),
        torch.zeros(batch_size, 3).long(),
        torch.full((batch_size,), 3),
    )
    return planner, DenoiserConditioning(
        context,
        torch.tensor(lengths),
        has_ending=torch.ones(batch_size).bool(),
        is_pinned=torch.isin(torch.arange(max_length), torch.tensor(pinned_indices)).expand(batch_size, -1),
        pinned_concepts=torch.ones(batch_size, max_length, DIMENSION),
        steering_vectors=steering_vectors,
    )


def test_steering_shifts_gaussian_plans_by_covariance_times_direction():
    """N(0, Σ)·exp(d·x) is N(Σd, Σ)."""
    direction = torch.linspace(-1, 1, DIMENSION)
    planner, conditioning = build_planner(
        [1] * 1500, has_correction=False, steering_vectors=direction.expand(1500, 1, -1)
    )
    settings, variances = SamplerSettings(steps=25, initial_noise=1), planner.noise_estimator.variances
    *_, plans = diffusion.iter_sampling_steps(
        planner.build_denoiser(conditioning), torch.randn(1500, 1, DIMENSION), planner.alpha_bars, settings, 1
    )
    np.testing.assert_allclose(plans.mean((0, 1)), variances * direction, atol=0.2)
    np.testing.assert_allclose(plans.var((0, 1)), variances, rtol=0.2, atol=0.06)


def test_each_concept_attends_to_later_ones_and_not_to_padding():
    planner, conditioning = build_planner([3, 2])
    x = torch.randn(2, 3, DIMENSION)
    perturbed_x = x + torch.tensor([0.0, 0, 1])[:, None]
    [x0], [perturbed_x0] = (planner.build_denoiser(conditioning)(inputs, 40, False) for inputs in (x, perturbed_x))
    assert (x0[0, 0] - perturbed_x0[0, 0]).abs().max() > 1e-4
    torch.testing.assert_close(x0[1, :2], perturbed_x0[1, :2])


def test_pinned_concept_is_unchanged_and_affects_the_others():
    x = torch.randn(1, 3, DIMENSION)
    [unpinned_x0], [pinned_x0] = (
        planner.build_denoiser(conditioning)(x, 60, False)
        for planner, conditioning in (build_planner([3]), build_planner([3], pinned_indices=[2]))
    )
    torch.testing.assert_close(pinned_x0[0, 2], torch.ones(DIMENSION))
    assert not torch.allclose(unpinned_x0[0, 0], pinned_x0[0, 0])


def test_policy_gradient_of_an_offset_equals_the_gradient_of_the_mean_reward():
    """The sampler is linear in an offset of x0, so a finite difference with the same noise is the exact gradient."""
    planner, _ = build_planner([1])
    alpha_bars, settings = planner.alpha_bars, SamplerSettings(steps=5, initial_noise=1)

    def sample_with_offset(offset):
        torch.manual_seed(1)

        def predict_x0(x, t, needs_unconditional):
            return [alpha_bars[t].sqrt() * x + offset * (t > diffusion.compute_trailing_timesteps(5)[-1])]

        return diffusion.sample_as_policy(predict_x0, torch.randn(40_000, 1), alpha_bars, settings, 1)

    offset = torch.zeros(1, requires_grad=True)
    x0, log_probs = sample_with_offset(offset)
    (x0[:, 0] * log_probs).mean().backward()
    expected = (sample_with_offset(torch.ones(1))[0] - x0).mean().item()
    assert offset.grad.item() == pytest.approx(expected, rel=0.05)


def test_evenness_moves_unpinned_concepts_to_the_mean_surprisal():
    _, conditioning = build_planner([3], pinned_indices=[2])
    concepts, regressor = torch.randn(4000, DIMENSION), SurprisalRegressor(torch_backend, DIMENSION)
    regressor.fit_weights(concepts, 30 + 5 * concepts[:, 0])
    x0 = torch.randn(1, 3, DIMENSION)
    [equalized] = regressor.wrap_denoiser(lambda *_: [x0], conditioning, 1.0)(x0, 0, False)
    np.testing.assert_allclose(equalized[0, :2, 0], x0[0, :, 0].mean().expand(2), atol=0.05)
    torch.testing.assert_close(equalized[0, 2], x0[0, 2])


def sample_steered_plans(xp, directory, device="cpu"):
    """Return the concepts and scores of two plans over several windows, with a pin, steering, evenness and a guide."""
    planner = Planner(xp, DIMENSION, ARCHITECTURE).load_weights(directory / "planner", device)
    regressor = SurprisalRegressor(xp, DIMENSION).load_weights(directory / "regressor", device)
    guide = create_guide(planner).load_weights(directory / "guide", device)
    concepts = xp.asarray(np.random.default_rng(0).standard_normal((8, DIMENSION), np.float32), device=device)
    sampler = WindowSampler(planner, concepts[0], regressor, window=4, context_length=5)
    states = [
        PlanState(concepts[1:5], [3, 2, 1, 0], np.random.default_rng(1), [None] * 6 + [concepts[5]]),
        PlanState(concepts[:0], [], np.random.default_rng(2), steering_vector=concepts[6]),
    ]
    states[0].pin_steering_vectors, settings = {6: concepts[7]}, PlanSettings(evenness=0.5)
    sampler.extend_slots(states[1:], settings)
    run_steps(sampler.iter_filling_steps(states, settings, guide))
    slots = xp.stack([slot for state in states for slot in state.slots])
    return xp.to_numpy(slots), run_steps(sampler.iter_scoring_steps(states))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("device", ["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def test_numpy_and_torch_sample_the_same_plans(device, tmp_path):
    planner, _ = build_planner([1])
    planner.noise_estimator.fit_concepts(torch.randn(100, DIMENSION))
    regressor, guide = SurprisalRegressor(torch_backend, DIMENSION), create_guide(planner)
    for tensor in [*planner.parameters(), *regressor.buffers(), *guide.parameters()]:
        tensor.data.normal_(0, 0.1)
    for name, network in {"planner": planner, "regressor": regressor, "guide": guide}.items():
        save_file(network.state_dict(), tmp_path / name)
    actual_concepts, actual_scores = sample_steered_plans(numpy_backend, tmp_path)
    expected_concepts, expected_scores = sample_steered_plans(torch_backend, tmp_path, device)
    np.testing.assert_allclose(actual_concepts, expected_concepts, atol=1e-3, strict=True)
    assert actual_scores == pytest.approx(expected_scores, abs=1e-3)
