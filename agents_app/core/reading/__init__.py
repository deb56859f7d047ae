"""The reading stage, between a model's reply and the loop. It repairs only what cannot change the meaning."""
