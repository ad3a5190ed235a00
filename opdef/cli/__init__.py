"""Arguments and presentation."""
