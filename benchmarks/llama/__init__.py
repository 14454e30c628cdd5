"""Chat inference against llama.cpp at Q8_0 and CTranslate2 in int8, on the same cores.

    python -m benchmarks.llama DATA --bot DIRECTORY --llama BIN_DIRECTORY [--parts process engine mmi fidelity server]

`BIN_DIRECTORY` has llama-completion, llama-bench and llama-server, built for this CPU.
"""
