import math

import pytest
import torch

from tercet.concepts.networks.diffusion import compute_loss_weights, compute_trailing_timesteps, iter_sampling_steps
from tercet.concepts.schedules import compute_alpha_bars
from tercet.concepts.settings import SamplerSettings
from tercet.concepts.train.settings import ConceptSettings
from tercet.errors import SettingError

MEAN, DEVIATION = 2.0, 0.5
UNSCALED_NOISE = {"initial_noise": 1, "epsilon_scaling": 1}
ALPHA_BARS = torch.tensor(compute_alpha_bars("cosine"))


def sample_x0(*arguments, guidance):
    return list(iter_sampling_steps(*arguments, guidance))[-1]


def denoise_gaussian(x, t, needs_unconditional):
    """Return the exact posterior mean of x0, for data from N(MEAN, DEVIATION²)."""
    alpha_bar = ALPHA_BARS[t]
    gain = alpha_bar.sqrt() * DEVIATION**2 / (alpha_bar * DEVIATION**2 + 1 - alpha_bar)
    x0 = MEAN + gain * (x - alpha_bar.sqrt() * MEAN)
    return [x0, x0] if needs_unconditional else [x0]


@pytest.mark.parametrize("schedule", ["cosine", "quadratic", "quadratic:0.001,0.0012", "sigmoid", "sigmoid:3.5,0"])
def test_schedule_decreases_from_nearly_one_to_zero(schedule):
    alpha_bars = torch.tensor(compute_alpha_bars(schedule), dtype=torch.float64)
    assert alpha_bars[0] > 0.97
    assert alpha_bars[-1] == 0
    assert (alpha_bars.diff() < 0).all()


def test_schedules_match_their_equations():
    # cos²(0.508/1.008·π/2) / cos²(0.008/1.008·π/2)
    assert compute_alpha_bars("cosine")[49] == pytest.approx(0.4938, abs=1e-3)
    logit = math.log(0.3 / 0.7)
    assert compute_alpha_bars("sigmoid:1.5,-1")[29] == pytest.approx(1 / (1 + math.exp(1 + 1.5 * logit)), abs=1e-3)
    roots = [0.99 ** (step_count / 2) for step_count in (1, 50, 100)]  # a constant β of 0.01
    rescaled = (roots[1] - roots[2]) * roots[0] / (roots[0] - roots[2])
    assert compute_alpha_bars("quadratic:0.01,0.01")[49] == pytest.approx(rescaled**2)


@pytest.mark.parametrize("schedule", ["linear", "sigmoid:a", "sigmoid:1,2,3", "quadratic:-1,2", "sigmoid:nan,0"])
def test_invalid_schedule_is_rejected(schedule):
    with pytest.raises(SettingError, match="is not a valid schedule"):
        ConceptSettings(schedule=schedule)


def test_loss_weights_are_clamped_signal_to_noise_ratios():
    alpha_bars = torch.tensor([0.99, 0.8, 0.5, 0.0])
    torch.testing.assert_close(compute_loss_weights(alpha_bars, "snr"), torch.tensor([10, 4, 1, 0]) / 3.75)
    torch.testing.assert_close(compute_loss_weights(alpha_bars, "snr-floor"), torch.tensor([5, 4, 1, 0.001]) / 2.50025)


@pytest.mark.parametrize("solver", ["ddim", "dpm"])
def test_exact_denoiser_reproduces_gaussian(solver):
    noise = torch.randn(500, 40, generator=torch.manual_seed(0))
    settings = SamplerSettings(steps=100, solver=solver, **UNSCALED_NOISE)
    samples = sample_x0(denoise_gaussian, noise, ALPHA_BARS, settings, guidance=3)
    assert (samples.mean().item(), samples.std().item()) == pytest.approx((MEAN, DEVIATION), abs=0.025)


def test_second_order_solver_is_closer_to_exact_flow():
    noise = torch.randn(50, 40, generator=torch.manual_seed(0))
    last_t = compute_trailing_timesteps(10)[-1]
    alpha_bar = ALPHA_BARS[last_t]
    variance = alpha_bar * DEVIATION**2 + 1 - alpha_bar
    [expected] = denoise_gaussian(alpha_bar.sqrt() * MEAN + variance.sqrt() * noise, last_t, False)

    def measure_error(solver):
        settings = SamplerSettings(steps=10, solver=solver, **UNSCALED_NOISE)
        return (sample_x0(denoise_gaussian, noise, ALPHA_BARS, settings, guidance=1) - expected).norm()

    assert measure_error("dpm") < measure_error("ddim") / 2


def test_each_step_reaches_next_listed_timestep():
    """Upstream steps back by T // S, which at 40 steps differs from the distance to the next timestep."""
    x0, inputs = torch.ones(1, 4), {}

    def record_input(x, t, needs_unconditional):
        inputs[t] = x
        return [x0]

    noise = torch.randn(1, 4, generator=torch.manual_seed(0))
    sample_x0(record_input, noise, ALPHA_BARS, SamplerSettings(steps=40, solver="ddim", **UNSCALED_NOISE), guidance=1)
    assert list(inputs)[:4] == [99, 97, 94, 91]
    assert len(inputs) == 40
    for t, x in inputs.items():
        expected = ALPHA_BARS[t].sqrt() * x0 + (1 - ALPHA_BARS[t]).sqrt() * noise
        torch.testing.assert_close(x, expected, atol=1e-4, rtol=0)


def test_guidance_rescaling_and_epsilon_scaling_match_paper():
    noise, conditional_x0, unconditional_x0 = torch.randn(3, 1, 16, generator=torch.manual_seed(0))
    inputs = {}

    def record_input(x, t, needs_unconditional):
        inputs[t] = x
        return [conditional_x0, unconditional_x0] if needs_unconditional else [conditional_x0]

    settings = SamplerSettings(steps=2, epsilon_scaling=1.25, rescale=0.7)
    actual = sample_x0(record_input, noise, ALPHA_BARS, settings, guidance=3)
    alpha, sigma = ALPHA_BARS[49].sqrt(), (1 - ALPHA_BARS[49]).sqrt()
    x = alpha * conditional_x0 + sigma * 0.6 * noise / 1.25
    conditional, unconditional = (x - alpha * conditional_x0) / sigma, (x - alpha * unconditional_x0) / sigma
    guided = unconditional + 3 * (conditional - unconditional)
    torch.testing.assert_close(inputs[49], x)
    torch.testing.assert_close(actual, (x - sigma * guided * (0.7 * conditional.std() / guided.std() + 0.3)) / alpha)


def test_default_sampler_stays_within_eight_forward_passes():
    pass_counts = []

    def count_passes(x, t, needs_unconditional):
        pass_counts.append(2 if needs_unconditional else 1)
        return denoise_gaussian(x, t, needs_unconditional)

    sample_x0(count_passes, torch.zeros(1, 4), ALPHA_BARS, SamplerSettings(), guidance=3)
    assert 1 + sum(pass_counts) <= 8  # one more pass encodes the context
