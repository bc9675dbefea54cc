"""The habits of single frameworks, one module each."""
