"""Where events come from. An input decodes what arrives, and is told once that is safe in the store."""
