"""The published recipes for transformer models. `extras` checks for PyTorch, and `pretrained` loads the models."""
