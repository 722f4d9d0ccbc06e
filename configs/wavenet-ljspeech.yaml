# Parakeet's network, mel and optimiser: one Gaussian on the plain waveform.
run_dir: runs/wavenet-ljspeech

data:
  path: LJSpeech-1.1
  crop_frames: 54  # Half a second, after the receptive field.
  validation: 16

model:
  family: wavenet

train:
  steps: 3000000
  batch_size: 8
  learning_rate: 1.0e-3
  halve_every: 200000
  max_grad_norm: 100.0
  validate_every: 10000
  save_every: 10000
