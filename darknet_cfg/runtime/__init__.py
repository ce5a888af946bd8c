"""Running a network: the two engines, and what comes before and after them."""
