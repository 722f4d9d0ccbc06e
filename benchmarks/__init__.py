"""Measurements of speed and quality. They are run by hand, never by the tests."""
