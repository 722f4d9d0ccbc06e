# diffusion-small's objective and task, with a DiT for its network.
run_dir: runs/dit-diffusion

data:
  path: recordings
  crop_frames: 64
  validation: 4

model:
  family: diffusion
  mel: {sample_rate: 22050, n_fft: 1024, window: 1024, hop: 256, bins: 80, fmin: 0, fmax: 8000}
  network:
    {kind: dit, channels: 192, layers: 3, heads: 4, filter_channels: 256, condition_width: 128, reach: 16}
  objective: diffusion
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
  validate_every: 1000
  save_every: 500
