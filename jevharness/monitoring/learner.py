"""Starts `learning/worker.py` in another process when learning is due, and sees to it that it ends with this one."""

from __future__ import annotations

import atexit
import json
import logging
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

from jevharness.config import Config, Tools, switch
from jevharness.errors import JevharnessError
from jevharness.monitoring.schedule import find_attempts, is_due, is_resting, save_attempts
from jevharness.runtime.background import undisturbed
from jevharness.runtime.failures import Failures
from jevharness.runtime.pacing import give_way
from jevharness.storage import Home
from jevharness.storage.connections import ConnectionPool
from jevharness.storage.database import Database
from jevharness.storage.installation import Installation, Installed
from jevharness.storage.leases import Lease

CHECK_SECONDS = 1.0
MAX_CHECK_SECONDS = 60
CHECK_SHARE = 0.02
"""Of the time, since counting takes longer as the journal grows."""
LOCK_SECONDS = 5
SERVER_SECONDS = 60
EXIT_SECONDS = 0.5
"""For the worker to give up its lease, before it is killed."""
LOWEST_PRIORITY = 19
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

logger = logging.getLogger("jevharness")
_learners: weakref.WeakSet[Learner] = weakref.WeakSet()
_inherited: list[object] = []


class Learner:
    def __init__(self, home: Home, installed: Installed, failures: Failures) -> None:
        self._home = home
        self._installed = installed
        self._failures = failures
        self.pause = CHECK_SECONDS
        """Before the next look."""
        self._start()
        _learners.add(self)

    def _start(self) -> None:
        self._connections = ConnectionPool(self._home, LOCK_SECONDS, SERVER_SECONDS)
        self._lock = threading.Lock()
        self._has_news = False
        self._is_watching = False
        self._is_stopped = False
        self._worker: subprocess.Popen[bytes] | None = None

    def notify(self) -> None:
        """Something was recorded. Returns at once."""
        with self._lock:
            self._has_news = True
            if not self._is_watching and threading.main_thread().is_alive():
                threading.Thread(target=self._watch, name="jevharness-learner", daemon=True).start()
                self._is_watching = True

    def _watch(self) -> None:
        give_way()
        while True:
            with self._lock:
                if not self._has_news or self._is_stopped:
                    self._is_watching = False
                    return
                self._has_news = False
            with self._failures.caught("learning"):
                self.learn_if_due()
            time.sleep(self.pause)

    def learn_if_due(self, tools: Tools | None = None) -> None:
        """Waits for the worker. `tools` stands in for the configured ones."""
        if switch() == "off":
            return
        installed = self._installed.now()
        if installed.broken:
            return
        config = installed.config.with_tools(tools or installed.config.tools)
        location = self._home.journal(config)
        lease = Lease("learning", secrets.token_hex(8))
        began = time.monotonic()
        is_claimed = self._connections.use(location, partial(self._claim, installed, config, lease))
        self.pause = min(MAX_CHECK_SECONDS, max(CHECK_SECONDS, (time.monotonic() - began) / CHECK_SHARE))
        if not is_claimed:
            return
        with undisturbed():
            # Or the request that first meets a model would wait for NumPy.
            import_module("jevharness.model.stored")
        error = ""
        try:
            error = self._run_worker(config, str(location), lease)
        except OSError as cause:
            error = str(cause)
        finally:
            self._connections.use(location, partial(self._settle, config, lease, error))
        if error and not self._is_stopped:
            raise JevharnessError(error)

    def _claim(self, installed: Installation, config: Config, lease: Lease, database: Database) -> bool:
        attempts = find_attempts(self._home, config, database)
        if not is_due(database, installed, attempts):
            return False
        # Look again even if no request comes: another replica's worker may be killed, or ours may fail.
        self._has_news = True
        if is_resting(attempts) or not lease.acquire(database):
            return False
        if find_attempts(self._home, config, database) == attempts:
            return True
        # Another replica has just finished.
        lease.release(database)
        return False

    def _run_worker(self, config: Config, location: str, lease: Lease) -> str:
        """Its error, if any."""
        # The settings may hold keys, so they go through the pipe. The worker ends when that closes.
        orders = {
            "home": self._home.to_json(),
            "read_only": config.tools.read_only,
            "journal": location,
            "lease": lease,
        }
        search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        with tempfile.TemporaryFile() as output:
            with self._lock:
                if self._is_stopped:
                    return ""
                worker = self._worker = subprocess.Popen(
                    [_interpreter(), "-P", "-m", "jevharness.learning.worker"],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    env=os.environ | _ONE_THREAD | {"PYTHONPATH": search_path},
                    creationflags=getattr(subprocess, "IDLE_PRIORITY_CLASS", 0),
                )
            assert worker.stdin
            with worker:
                with suppress(AttributeError, OSError):
                    os.setpriority(os.PRIO_PROCESS, worker.pid, LOWEST_PRIORITY)
                worker.stdin.write(json.dumps(orders).encode() + b"\n")
                code = worker.wait()
            output.seek(0)
            last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
        if code:
            return f"the worker ended with status {code}. {last_line}".strip()
        if last_line:
            logger.info("%s", last_line)
        return ""

    def _settle(self, config: Config, lease: Lease, error: str, database: Database) -> None:
        if error and not self._is_stopped:
            attempts = find_attempts(self._home, config, database)
            failed = attempts._replace(failures=attempts.failures + 1, failed_at=time.time(), result=error)
            save_attempts(self._home, config, database, failed)
        lease.release(database)

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            worker = self._worker
        if worker and worker.stdin:
            worker.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                worker.wait(EXIT_SECONDS)
            worker.kill()

    def _after_fork(self) -> None:
        # A copy of the pipe would keep the worker alive after its parent.
        if self._worker and self._worker.stdin:
            self._worker.stdin.close()
        # Connections must be neither used nor closed in a child process.
        _inherited.append((self._connections, self._worker))
        self._start()


def _interpreter() -> str:
    """Under a server that embeds Python, `sys.executable` is that server, which would start the agent again."""
    if Path(sys.executable or "").name.lower().startswith(("python", "pypy")):
        return sys.executable
    return str(Path(sys.exec_prefix, "python.exe" if os.name == "nt" else "bin/python3"))


def _stop_all() -> None:
    for learner in list(_learners):
        learner.stop()


def _after_fork() -> None:
    for learner in _learners:
        learner._after_fork()


atexit.register(_stop_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
