"""The command line: parse, call, and turn a known error into one message."""
