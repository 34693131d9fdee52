"""Classification, alignment, the verdict and the gate: pure functions on frozen values."""
