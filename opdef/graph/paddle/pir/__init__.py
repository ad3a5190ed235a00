"""The PIR `.json` format: an SSA program with positional operands."""
