"""Strings, and what is parsed from them or looked up by them."""
