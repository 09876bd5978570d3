"""Where values live: which share a buffer, which are copied, and where temporaries lie in the arena."""
