"""Follow a feed across restarts of this process: python examples/resume.py URL STATE_FILE"""

import logging
import sys
from pathlib import Path

from syncstream import sse_stream_reconnecting

url, state = sys.argv[1], Path(sys.argv[2])
logging.basicConfig(level=logging.INFO)  # says when it reconnects, and why

saved = state.read_text(encoding="utf-8") if state.exists() else None
with sse_stream_reconnecting(url, last_event_id=saved) as events:
    for event in events:
        print(repr(event.data), flush=True)
        # After the work, so that a crash repeats this one event and never skips it.
        # Through a rename, so that a crash never leaves half an id.
        draft = state.with_name(state.name + ".new")
        draft.write_text(event.last_event_id, encoding="utf-8")
        draft.replace(state)
