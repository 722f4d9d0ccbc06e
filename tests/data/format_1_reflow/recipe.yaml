run_dir: run
data: {path: ../format_1_glow/corpus, validation: 0, crop_frames: 16, prompt_frames: 8}
model:
  family: reflow
  speech: {durations: ../format_1_glow/run}
  network: {channels: 12, layers: 1, heads: 2, filter_channels: 4, condition_width: 4}
  style: {channels: 2}
  sampling: {steps: 2, guidance: 2}
train: {steps: 40, batch_size: 4, learning_rate: 0.03, log_every: 1}
