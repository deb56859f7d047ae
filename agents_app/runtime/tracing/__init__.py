"""OpenTelemetry spans for runs, through whichever tracer provider the process has set.

No process sees a whole run, so no process can hold its span open. Instead the id of a run's span is derived from the
run's own id. Requests and calls name it as their parent at once, and it is built from the rows when the tree ends.
"""
