# Upstream's Glow-TTS with blanks, for LJSpeech on an accelerator. Upstream also reads words
# through CMUdict: add model.text.dictionary=PATH for that.
run_dir: runs/glow-tts-ljspeech

data:
  path: LJSpeech-1.1
  validation: 100

model:
  family: glow-tts
  precision: bfloat16
  text: {cleaners: [english]}

train:
  steps: 240000
  batch_size: 32
  learning_rate: 1.0
  noam_width: 192
  warmup_steps: 4000
  adam_betas: [0.9, 0.98]
  adam_eps: 1.0e-9
  max_grad_value: 5.0
