"""Complete programs that use ina_async."""
