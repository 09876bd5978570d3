"""The command line, and export to C."""
