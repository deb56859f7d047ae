"""The change forms of definitions: what they check, and how two people can edit one at the same time."""
