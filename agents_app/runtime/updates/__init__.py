"""Typed updates: one stream of a conversation's text, status and results, built on events and live text.

Pages and chat protocols are projections of it. It holds everything, so a projection decides what its reader may see.
"""
