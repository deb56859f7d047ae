"""The pages for starting and watching runs, and for deciding approvals."""
