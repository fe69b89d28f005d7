"""From episodes to a calibrated model."""
