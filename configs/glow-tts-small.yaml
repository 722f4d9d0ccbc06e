# A voice that learns to say a few minutes of transcribed speech, on two CPU cores.
# For another language than English, set model.text.cleaners=[nfc,lowercase,whitespace].
run_dir: runs/glow-tts-small

data:
  path: recordings
  validation: 0
  buckets: 4

model:
  family: glow-tts
  text: {cleaners: [english]}
  encoder: {channels: 96, layers: 2, filter_channels: 256}
  prior: {duration_channels: 96, prenet_dropout: 0.1}
  decoder: {blocks: 4, layers: 2, channels: 96}
  sampling: {noise_scale: 0.333}

train:
  steps: 4000
  batch_size: 4
  learning_rate: 2.0e-3
  warmup_steps: 200
  halve_every: 2000
  adam_betas: [0.9, 0.98]
  max_grad_value: 5.0
  log_every: 100
  validate_every: 1000
  save_every: 500
