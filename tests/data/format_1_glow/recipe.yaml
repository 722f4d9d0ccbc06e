run_dir: run
data:
  path: corpus
  validation: 0
  buckets: 1
model:
  family: glow-tts
  mel:
    bins: 8
  text:
    cleaners:
    - english
    dictionary: corpus/words.dict
  speaker_width: 2
  encoder:
    channels: 4
    layers: 1
    filter_channels: 4
  prior:
    duration_channels: 4
  decoder:
    blocks: 2
    layers: 2
    channels: 4
train:
  steps: 30
  batch_size: 2
  learning_rate: 0.01
  log_every: 1
