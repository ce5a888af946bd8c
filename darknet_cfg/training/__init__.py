"""Training through Darknet: the process, its log, the run folder and sparsity."""
