"""Warnings: messages about an operation that continues.

Code that finds one passes it to a `WarningHandler`. A result that keeps them has a `warnings` attribute.
"""

import logging
from collections.abc import Callable

type WarningHandler = Callable[[str], None]

log_warning: WarningHandler = logging.getLogger("groundboard").warning
"""The default handler. It prints to stderr unless the program has configured logging."""
