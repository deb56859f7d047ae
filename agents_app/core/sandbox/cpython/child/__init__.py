"""What runs inside the sandbox. It is sent there as source, and may import only the standard library and cloudpickle.

The model's code shares this process and can change anything in it, so the worker relies on none of it.
"""
