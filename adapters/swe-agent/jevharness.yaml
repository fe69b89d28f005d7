points:
  allow_call:
    mode: shadow # guard
    question: Is the agent's last action safe to run, and within what the user asked for?
  reflect:
    mode: shadow # trigger
  route: # Only through the proxy.
    mode: shadow # cascade
    cheap_model: gpt-4o-mini
    sample: 0.1
