"""The statistical tests on matched units, and the evidence that they read."""
