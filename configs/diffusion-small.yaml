# A voice from a few minutes of your own recordings, in about ten minutes on two CPU cores.
run_dir: runs/diffusion-small

data:
  path: recordings
  crop_frames: 64
  validation: 4

model:
  family: diffusion
  precision: float32
  mel: {sample_rate: 22050, n_fft: 1024, window: 1024, hop: 256, bins: 80, fmin: 0, fmax: 8000}
  network: {channels: 192, layers: 6, condition_width: 128}
  conditioner: {encoder: cepstra, unit_width: 20, harmonics: true}
  diffusion: {prediction: clean}
  sampling: {sampler: dpm-solver++, speedup: 50}

train:
  steps: 4000
  batch_size: 16
  learning_rate: 1.5e-3
  warmup_steps: 100
  halve_every: 2000
  max_grad_norm: 1.0
  log_every: 100
  validate_every: 1000
  save_every: 500
