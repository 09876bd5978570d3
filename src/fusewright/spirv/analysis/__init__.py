"""Facts about a module, none of which changes it."""
