"""For every suite."""

import signal

# A shell's background job ignores SIGINT, and so would its children. Tests send it, and TFF stops its worker with it.
signal.signal(signal.SIGINT, signal.default_int_handler)
