"""Protocol buffer definitions and their generated modules (`make proto` writes those)."""
