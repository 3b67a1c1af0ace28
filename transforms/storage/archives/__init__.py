"""Reads zip and tar archives as folders. Nothing here is imported until a path names an archive."""
