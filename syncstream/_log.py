"""The one logger of the library."""

import logging

log = logging.getLogger("syncstream")
