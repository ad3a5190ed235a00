"""What the passes of both dialects share: affine maps, casts, layout, signed zeros and constraints."""
