"""Retinue's logger."""

import logging

log = logging.getLogger("retinue")
