"""What every target needs while a program runs: arguments, results, feeds, host calls, and the cache."""
