"""The embedded model, and the list of official downloads."""
