"""The trainer, dataset, checkpoints and base models of every model that is trained in torch."""
