"""Makes Python collect garbage less often, and not at exit. `scripts/check --fast` puts this on PYTHONPATH.

Its tests start many Python processes that do little but import, and so create almost no garbage. The full
check does not use this file, so its daemons collect garbage as they do on a user's host.
"""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
