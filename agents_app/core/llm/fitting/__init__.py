"""The fitting stage: rewrites schemas and histories into what a provider accepts. The originals are enforced here."""
