# Upstream's model, optimiser and augmentation on your recordings, with ContentVec's units, which
# hide the voice far better than cepstra. It needs an accelerator, and the hub extra.
run_dir: runs/diffusion-contentvec

data:
  path: recordings
  crop_frames: 172
  validation: 8

model:
  family: diffusion
  precision: float32
  mel: {sample_rate: 44100, n_fft: 2048, window: 2048, hop: 512, bins: 128, fmin: 40, fmax: 16000}
  network: {channels: 512, layers: 20, condition_width: 256}
  conditioner:
    encoder: contentvec768l12
    encoder_source: hf://lengyue233/content-vec-best
    unit_width: 768
    key_shift: true
  diffusion: {timesteps: 1000, schedule: linear, max_beta: 0.02, spec_min: -12, spec_max: 2}
  sampling: {sampler: dpm-solver++, speedup: 10}

train:
  steps: 300000
  batch_size: 48
  learning_rate: 2e-4
  halve_every: 100000
  log_every: 100
  validate_every: 2000
  save_every: 2000
