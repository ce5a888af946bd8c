"""Work that has to run a network: checking a rewrite, scoring, pruning, quantizing."""
