"""The parts of the main path that `Harness` puts together, and the work that goes on beside it."""
