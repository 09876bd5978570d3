"""What users hold: `compile`, clients, executables and their reports."""
