"""Checking the examples, and writing their shards and side files."""
