# Upstream's model, optimiser and augmentation, on the features that so-vits-svc (dataset/44k) or
# DDSP-SVC (data/train) has computed. To fine-tune, add init_from=model_0.pt.
run_dir: runs/diffusion-svc

data:
  path: dataset/44k
  crop_frames: 172
  validation: 8

model:
  family: diffusion
  precision: float32
  mel: {sample_rate: 44100, n_fft: 2048, window: 2048, hop: 512, bins: 128, fmin: 40, fmax: 16000}
  network: {channels: 512, layers: 20, condition_width: 256}
  conditioner: {encoder: vec768l12, unit_width: 768, key_shift: true}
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
