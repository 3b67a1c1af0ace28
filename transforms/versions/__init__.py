"""What a version takes from the versions before it."""
