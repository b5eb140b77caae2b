"""What a computation is made of: nodes, values, jobs, and the protocols that an operation fills in."""
