"""Numba source of the int8 kernels. Only the compiler process imports it; see `tercet.native`.

Weights have 8 bits, and one scale for each output channel. Results differ by rounding between instruction sets:

  AVX-512 VNNI, AVX-VNNI   `vpdpbusd`, with 8-bit activations
  AVX2, AVX-512 BW         `pmaddubsw`, with 7-bit activations
  ARM64 with `dotprod`     `sdot`, with 8-bit activations
  any other                16-bit products in portable LLVM vectors


To add a kernel, add an `Opcode` to `records.py`, and its job count and function to `executor.py`. A kernel can neither
allocate nor raise, and iterating over a tuple counts as raising. Import with `from tercet.… import …`, since the key of
the object cache follows those lines. `python -m benchmarks.arm64` runs the kernels' tests under qemu.
"""
