"""Checks that a source tree opens, resumes and trains models exactly as a reference commit does.

Run `python -m benchmarks.compatibility` in the repository root. A check is named GROUP/[format-N/]CASE[/STAGE]:

  open      A model or plan of format N produces the same outputs as at the reference commit. The comparison with
            the commit that wrote it is also printed, but does not affect the exit status.
  resume    A checkpoint of format N, written on SIGTERM during STAGE, resumes to the same weights and outputs.
  finished  `resume=True` on a complete model of format N changes no file and runs no optimizer step.
  derive    Training from a space or chat model of format N produces the same weights and outputs.
  train     Training with a fixed seed produces the same weights, losses and outputs.

Everything that a commit produces is cached in the work directory. Delete that directory after a change to the
fixtures, the options of a case, the installed libraries or the CPU. Formats 1 to 3 need `peft` for LoRA.

The comparison is exact, and needs the Git history. The commits of formats 1 to 4 ran CPU inference in torch, so their
own outputs differ by rounding: float32 scores within 6e-6, embeddings within 4e-5, and int8 scores within 0.1.
"""
