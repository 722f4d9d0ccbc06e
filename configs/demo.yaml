# A minute of synthetic speech, learnt in about a minute on two CPU cores.
run_dir: runs/demo

data:
  path: package:demo_speech
  crop_frames: 32
  validation: 1

model:
  family: diffusion
  precision: float32
  mel: {sample_rate: 22050, n_fft: 1024, window: 1024, hop: 256, bins: 80, fmin: 0, fmax: 8000}
  network: {channels: 128, layers: 4, condition_width: 128}
  conditioner: {encoder: cepstra, unit_width: 20, harmonics: true}
  diffusion: {prediction: clean}
  sampling: {sampler: dpm-solver++, speedup: 50}

train:
  steps: 1500
  batch_size: 16
  learning_rate: 2e-3
  warmup_steps: 50
  max_grad_norm: 1.0
  log_every: 100
  validate_every: 1500
  save_every: 500
