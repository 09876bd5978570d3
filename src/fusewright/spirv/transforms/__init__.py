"""Changes to a valid module that keep what it computes."""
