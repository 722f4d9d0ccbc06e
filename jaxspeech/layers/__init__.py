"""Linen blocks that several models use."""
