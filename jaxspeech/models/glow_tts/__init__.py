"""Glow-TTS (Kim et al. 2020, arXiv:2005.11129): text to mel through an invertible flow."""
