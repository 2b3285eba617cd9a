# The demo's analysis, trained by AdamW at several rates in place of Muon, and once for three times as long.
models:
  analysis:
    variants:
      adamw-2: {control: false, train: {optimizer: adamw, learning_rate: 0.002}}
      adamw-6: {control: false, train: {optimizer: adamw, learning_rate: 0.006}}
      adamw-12: {control: false, train: {optimizer: adamw, learning_rate: 0.012}}
      adamw-long: {control: false, train: {optimizer: adamw, learning_rate: 0.006, steps: 1200}}
