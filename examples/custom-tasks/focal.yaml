# The TrainingArguments of trainer_script.py.
task: focal-classification
train:
  epochs: 3
  batch_size: 32
  learning_rate: 5.0e-5
  warmup: 0
  weight_decay: 0
  max_length: 128
  fit_head_first: false # Trainer has no such step. Leave this line out for a quicker start.
