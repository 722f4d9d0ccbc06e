# A vocoder that learns from a few minutes of sound, on two CPU cores.
# Its mel has the bands of glow-tts-small's and diffusion-small's, so that it can voice those.
run_dir: runs/wavenet-small

data:
  path: recordings
  crop_frames: 4
  validation: 4

model:
  family: wavenet
  mel: {n_fft: 1024, fmax: 8000}
  network: {stacks: 2, layers_per_stack: 7, channels: 32, skip_sum: scaled}
  # A mu-law spreads speech over the signal's range, which speeds up learning. It would turn a
  # logistic's long tails into clicks.
  output: {kind: gaussian, size: 9, mu: 255}

train:
  steps: 5000
  batch_size: 10
  learning_rate: 2.0e-3
  warmup_steps: 100
  halve_every: 1250
  max_grad_norm: 1.0
  validate_every: 2500
  save_every: 500
