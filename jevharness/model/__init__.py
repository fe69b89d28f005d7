"""What `learn` stores, and how an agent's requests are recognised."""
