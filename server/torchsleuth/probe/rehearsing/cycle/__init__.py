"""What the gauges of a step's order use: gradients, scores and schedules."""
