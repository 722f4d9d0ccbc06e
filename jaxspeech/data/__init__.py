"""Corpora, stored features and the batch plan."""
