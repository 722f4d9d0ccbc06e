# Upstream's network and optimiser, on a folder of .npz files with `phones`, `latent` and `bert`.
# Upstream's learning rate is not known. Unlike upstream, this trains a branch for guidance.
run_dir: runs/reflow-upstream

data:
  path: latents
  crop_frames: 128
  prompt_frames: 64

model:
  family: reflow
  latent_width: 4
  phones: 1024
  bert_width: 1024
  network: {scaled_time: false, adaptive_norm: false, rotary: false, window: 4}
  condition_dropout: 0.1

train:
  steps: 200000
  batch_size: 32
  learning_rate: 1.0e-4
  halve_every: 1000000000
  adam_betas: [0.9, 0.95]
  weight_decay: 0.1
