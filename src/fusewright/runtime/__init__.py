"""What every target needs while a program runs: arguments, results, custom calls and the size of memory."""
