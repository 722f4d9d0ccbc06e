"""VITS (Kim et al. 2021, arXiv:2106.06103), for inference: text to sound in one model."""
