"""SONAR-LLM (Dragunov et al., 2025): predict the concept from which the frozen decoder best predicts the sentence."""

from tercet.concepts.methods.mse import MeanSquaredError


class SonarLlm(MeanSquaredError):
    """The network of Base-LCM. `WindowObjective` computes the decoder's loss."""

    uses_only_decoder_loss = True
