"""Reads Paddle's own passes from their C++ source, with no build, and checks them against the OpDefs."""
