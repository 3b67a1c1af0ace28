"""Running a Keras model over a finished dataset, and storing its features as a dataset of the same shards."""
