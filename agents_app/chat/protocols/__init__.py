"""Encoders of a customer's view, in the protocols that front ends already speak."""

from . import ag_ui, ai_sdk, completions

OF_A_CHAT = [*ai_sdk.ROUTES, *ag_ui.ROUTES]
OF_OPENAI = completions.ROUTES
