"""HiFi-GAN (Kong et al. 2020, arXiv:2010.05646): mel to sound in one pass."""
