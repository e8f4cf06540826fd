"""The way from C into compiled code."""
