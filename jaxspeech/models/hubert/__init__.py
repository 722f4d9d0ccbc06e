"""HuBERT base (Hsu et al. 2021, arXiv:2106.07447): ContentVec's and wav2vec 2.0's network too."""
