# mini -c mini.yaml -c routed.yaml
model:
  model_class: jevharness.adapters.mini_swe_agent.RoutedModel
  model_name: openai/gpt-4o
