"""Decoding images into pack files, and reading them back."""
