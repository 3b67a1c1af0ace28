"""What every other package builds on: rows, features, totals, option values and a run's context."""
