"""Training the stages of `ToolIndex`: a model that plans and selects, and a specialist retriever."""
