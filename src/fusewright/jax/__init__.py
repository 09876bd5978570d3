"""The two ways in from JAX. JAX imports the plug-in whenever it starts, so nothing is imported here."""
