"""The ways in: HLO text, StableHLO and the builder. Each gives a graph."""
