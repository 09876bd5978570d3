"""Reads StableHLO's text, with CHLO and Shardy's marks, into an `hlo` module."""
