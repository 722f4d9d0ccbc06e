"""WaveNet (van den Oord et al. 2016, arXiv:1609.03499): a vocoder that draws sample by sample."""
