"""Encoders of a customer's view, in the protocols that front ends already speak."""

from ..handling import Route

OF_A_CHAT: list[Route] = []
OF_OPENAI: list[Route] = []
