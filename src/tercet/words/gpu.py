"""Training on an NVIDIA GPU: torch samples the windows and the noise, and a Triton kernel applies the updates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import triton

from tercet.errors import SettingError
from tercet.words.gpu_kernel import train_windows
from tercet.words.ids import IdFile
from tercet.words.kernel import EmbeddingTables
from tercet.words.sampling import LINE_END
from tercet.words.schedule import JobResult, iter_jobs
from tercet.words.settings import WordSettings

_CHUNK_SIZE = 2048  # ids
_JOB_SIZE = 1 << 22
_MAX_PROGRAMS = 1024  # each reads rows that the others are updating, which lowers accuracy
_MAX_RESIDENT_FRACTION = 0.25  # of free GPU memory that the corpus may occupy


@dataclass(frozen=True)
class WindowBatch:
    """The inputs of one kernel launch. Each tensor has a row per id."""

    ids: torch.Tensor
    radii: torch.Tensor
    noise: torch.Tensor  # [ids, negative]
    rates: torch.Tensor


def launch_kernel(
    inputs: torch.Tensor,
    outputs: torch.Tensor,
    windows: WindowBatch,
    settings: WordSettings,
    program_count: int,
    precision: str = "tf32",
) -> torch.Tensor:
    """Train the tables [words, padded dim] in place. Return the summed loss and the number of predictions."""
    losses = inputs.new_zeros(program_count, 2)
    line_numbers = (windows.ids == LINE_END).cumsum(0, dtype=torch.int32)
    sizes = 2 * settings.window, 1 + settings.negative, inputs.shape[1]
    context_block, target_block, dimension_block = (max(16, triton.next_power_of_2(size)) for size in sizes)
    window_tensors = windows.ids, line_numbers, windows.radii, windows.noise, windows.rates
    constants = inputs.shape[1], settings.window, settings.negative, settings.method == "cbow"
    train_windows[(program_count,)](
        inputs,
        outputs,
        *window_tensors,
        losses,
        len(line_numbers),
        *constants,
        context_block,
        target_block,
        dimension_block,
        precision,
        num_stages=1,
    )
    return losses.sum(0)


def train_on_gpu(
    tables: EmbeddingTables,
    corpus: IdFile,
    keep_probabilities: np.ndarray,
    noise_table: np.ndarray,
    settings: WordSettings,
) -> Iterator[JobResult]:
    device = torch.device("cuda" if settings.device == "auto" else settings.device)
    with torch.cuda.device(device):
        is_resident = 4 * corpus.size < _MAX_RESIDENT_FRACTION * torch.cuda.mem_get_info()[0]
        yield from train_on_device(device, is_resident, tables, corpus, keep_probabilities, noise_table, settings)


def train_on_device(
    device: torch.device,
    is_resident: bool,
    tables: EmbeddingTables,
    corpus: IdFile,
    keep_probabilities: np.ndarray,
    noise_table: np.ndarray,
    settings: WordSettings,
) -> Iterator[JobResult]:
    inputs, outputs, keep_table, alias_table = (
        torch.tensor(a, device=device) for a in (*tables[:2], keep_probabilities, noise_table)
    )
    resident_ids = (
        torch.cat([torch.tensor(block, device=device) for block in corpus.iter_blocks(_JOB_SIZE)])
        if is_resident
        else None
    )
    # In a small vocabulary, more programs would write the most frequent word's row concurrently.
    program_count = int(np.clip(min(len(inputs) // 32, corpus.size // _CHUNK_SIZE), 1, _MAX_PROGRAMS))
    generator = torch.Generator(device)
    for job in iter_jobs(corpus.size, _CHUNK_SIZE, _JOB_SIZE, 1, settings):
        generator.manual_seed(job.seed)
        positions = torch.tensor(job.starts, device=device)[:, None] + torch.arange(_CHUNK_SIZE, device=device)
        if resident_ids is None:
            ids = torch.tensor(
                corpus.map_ids().take(job.starts[:, None] + np.arange(_CHUNK_SIZE), mode="wrap"), device=device
            )
        else:
            ids = resident_ids[positions % corpus.size]
        ids[positions >= corpus.size] = LINE_END
        ids = torch.nn.functional.pad(ids, (0, 1), value=LINE_END).flatten()
        ids = ids[(ids == LINE_END) | (torch.rand(len(ids), generator=generator, device=device) < keep_table[ids])]

        def sample_integers(low: int, high: int, *shape: int) -> torch.Tensor:
            return torch.randint(low, high, shape, generator=generator, device=device, dtype=torch.int32)

        noise = sample_integers(0, len(alias_table), len(ids), settings.negative)
        noise = torch.where(
            sample_integers(0, 2**31 - 1, *noise.shape) < alias_table[noise, 0], noise, alias_table[noise, 1]
        )
        # The programs run concurrently, so each one spans the job's full range of learning rates.
        ids_per_program = -(-len(ids) // program_count)
        job_fractions = torch.arange(len(ids), device=device) % ids_per_program / ids_per_program
        rates = float(job.rates[0]) + float(job.rates[-1] - job.rates[0]) * job_fractions
        windows = WindowBatch(ids, sample_integers(1, settings.window + 1, len(ids)), noise, rates)
        try:
            result = JobResult(job, *launch_kernel(inputs, outputs, windows, settings, program_count).tolist())
        except triton.OutOfResources:
            raise SettingError(
                "A window is too large for the GPU. Lower --dim or --window, or pass --device cpu."
            ) from None
        if job.is_epoch_end:
            tables.inputs[:], tables.outputs[:] = inputs.cpu().numpy(), outputs.cpu().numpy()
        yield result
