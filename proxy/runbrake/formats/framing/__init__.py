"""How bodies are compressed, and how streams are cut into events."""
