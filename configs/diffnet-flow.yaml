# diffusion-small's network and task, trained as a rectified flow.
run_dir: runs/diffnet-flow

data:
  path: recordings
  crop_frames: 64
  validation: 4

model:
  family: diffusion
  mel: {sample_rate: 22050, n_fft: 1024, window: 1024, hop: 256, bins: 80, fmin: 0, fmax: 8000}
  network: {kind: diffnet, channels: 192, layers: 6, condition_width: 128}
  objective: flow
  conditioner: {encoder: cepstra, unit_width: 20, harmonics: true}
  # A narrow range gives the mel about the spread of the noise, which a flow learns soonest from.
  diffusion: {spec_min: -7.5, spec_max: -3.5}
  sampling: {sampler: euler, steps: 16}

train:
  steps: 4000
  batch_size: 16
  learning_rate: 1.5e-3
  warmup_steps: 100
  halve_every: 2000
  max_grad_norm: 1.0
  validate_every: 1000
  save_every: 500
