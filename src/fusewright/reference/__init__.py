"""Plain ways to run each level of a program. No pass imports them, so that they can judge the passes."""
