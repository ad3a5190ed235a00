"""The engines for Paddle models: opdef's own kernels, and the installed Paddle."""
