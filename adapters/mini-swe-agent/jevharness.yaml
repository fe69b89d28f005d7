points:
  route:
    mode: shadow # cascade, once `jevharness learn` has found a threshold
    cheap_model: openai/gpt-4o-mini
    sample: 0.2
