"""The rectified-flow DiT: phones, BERT features and a prompt to a latent, which may be a mel."""
