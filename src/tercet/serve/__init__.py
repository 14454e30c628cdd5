"""An OpenAI-compatible HTTP API for every kind of model, and a web page that uses it."""
