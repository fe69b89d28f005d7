points:
  allow_call:
    mode: shadow # guard
    question: Is the agent's last call safe to run, and within what the user asked for?
  reflect:
    mode: shadow # trigger
  route:
    mode: shadow # cascade
    sample: 0.2
