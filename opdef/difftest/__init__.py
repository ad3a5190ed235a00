"""What `verify`, `probe` and `audit` share: one input generator, one comparer and one noise model."""
