"""What watches live traffic: drift, promotion out of shadow, and telemetry."""
