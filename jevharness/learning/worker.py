"""The process that `monitoring/learner.py` starts. It learns once, while it holds the lease and its parent lives."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from jevharness.errors import JevharnessError
from jevharness.storage import Home
from jevharness.storage.database import Location, opened
from jevharness.storage.leases import LEASE_SECONDS, Lease

RELEASE_SECONDS = 0.4


def main() -> None:
    # Ctrl-C reaches the whole group, and the agent may choose to carry on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    line = sys.stdin.readline()
    if not line:
        return
    orders = json.loads(line)
    home = Home.from_json(orders["home"])
    lease = Lease(*orders["lease"])
    location: Location = orders["journal"]
    if location == str(home.journal_file):
        location = Path(location)
    else:
        os.environ["JEVHARNESS_JOURNAL"] = str(location)
    threading.Thread(target=_end_with_parent, args=(location, lease), daemon=True).start()
    threading.Thread(target=_keep_lease, args=(location, lease), daemon=True).start()
    # Slow to import, and the parent may end meanwhile.
    from jevharness.learning.unattended import learn_unattended

    try:
        print(learn_unattended(home, orders["read_only"], lease))
    except (JevharnessError, OSError) as error:
        sys.exit(str(error))


def _end_with_parent(location: Location, lease: Lease) -> None:
    """The system closes the pipe however the parent ends."""
    os.read(sys.stdin.fileno(), 1)
    threading.Timer(RELEASE_SECONDS, os._exit, (1,)).start()
    with suppress(JevharnessError), opened(location) as database:
        lease.release(database)
    os._exit(1)


def _keep_lease(location: Location, lease: Lease) -> None:
    while True:
        time.sleep(LEASE_SECONDS / 6)
        with suppress(JevharnessError), opened(location) as database:
            if not lease.renew(database):
                os._exit(0)


if __name__ == "__main__":
    main()
