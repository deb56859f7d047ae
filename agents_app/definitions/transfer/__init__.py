"""The parts of exporting and importing that depend on the installation: paths, profiles, groups and code."""
