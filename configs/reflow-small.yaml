# A rectified-flow DiT that learns to say a few minutes of transcribed speech, on two CPU cores.
# Train glow-tts-small on the same recordings first: it aligns them, and later gives the durations.
run_dir: runs/reflow-small

data:
  path: recordings
  crop_frames: 96
  prompt_frames: 96
  validation: 0

model:
  family: reflow
  speech: {durations: runs/glow-tts-small}
  # With a limited reach, what it learns on short crops holds for a sentence of any length.
  network: {channels: 192, layers: 4, heads: 4, filter_channels: 256, condition_width: 96, reach: 32}
  style: {channels: 48}
  condition_dropout: 0.1
  sampling: {steps: 8, guidance: 3.0, noise_scale: 0.5}

train:
  steps: 6000
  batch_size: 12
  learning_rate: 2.0e-3
  warmup_steps: 200
  halve_every: 2000
  adam_betas: [0.9, 0.95]
  weight_decay: 0.1
  max_grad_norm: 1.0
  log_every: 100
  validate_every: 2000
  save_every: 500
