"""HLO: shapes, the op table, the graph, and its text."""
