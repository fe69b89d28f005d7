"""What is known of one agent: how its requests are recognised, and the habits that local steps keep to."""
