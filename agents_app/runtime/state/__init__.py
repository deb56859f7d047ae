"""The states of runs, calls, budgets and approvals. Each changes only under the tree's lock."""
