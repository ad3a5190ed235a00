"""What `verify`, `probe` and `audit` share: one input generator, comparer, noise model and sandbox."""
