run_dir: run
data: {path: ../format_1_glow/corpus, validation: 0, crop_frames: 1}
model:
  family: wavenet
  mel: {bins: 8}
  network: {stacks: 1, layers_per_stack: 4, channels: 4}
  speaker_width: 2
train: {steps: 30, batch_size: 4, learning_rate: 0.02, log_every: 1}
