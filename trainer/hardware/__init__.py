"""Which device does what, whether the model fits, and a self-test of the result."""
