# A vocoder that learns from a few minutes of sound, on two CPU cores.
# Its mel has the bands of glow-tts-small's and diffusion-small's, so that it can voice those.
run_dir: runs/wavenet-small

data:
  path: recordings
  crop_frames: 8
  validation: 4

model:
  family: wavenet
  mel: {n_fft: 1024, fmax: 8000}
  network: {stacks: 2, layers_per_stack: 8, channels: 32, skip_sum: scaled}
  # Pre-emphasis and a mu-law spread speech over the signal's range, which speeds up learning.
  output: {kind: logistic, size: 9, gain: 0.55, preemphasis: 0.85, mu: 255}

train:
  steps: 4000
  batch_size: 6
  learning_rate: 2.0e-3
  warmup_steps: 100
  halve_every: 1000
  max_grad_norm: 1.0
  validate_every: 2000
  save_every: 500
