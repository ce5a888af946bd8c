"""Fixed point, the integer simulator, the cost model, and the project for a ZYNQ."""
