"""Finds near duplicates and flawed images, and decides what becomes of them."""
