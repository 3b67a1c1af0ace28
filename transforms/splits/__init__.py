"""Finding identical images, and dealing the examples into splits."""
