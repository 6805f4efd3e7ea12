"""What the built-in adapters and sinks use beside `Session` and `Sink`, for yours to use too."""

from eventbus._bus.registry import Sinks
from eventbus._bus.uploads import local_target, url_of
from eventbus._capture.compiler import never_compiled
from eventbus._capture.model import describe_model
from eventbus._monitor.options import Alerts
from eventbus._record.files import AppendFile
from eventbus._run.options import Folder, RunOptions, script_name
from eventbus._run.passes import Pass
from eventbus._state.rows import Rows, Table
from eventbus._support.optional import is_installed, require
from eventbus._support.rank import find_ranks
from eventbus._support.secrets import keep_secret, redact
from eventbus._support.threads import start_thread
from eventbus._support.warn import WarnOnce, warn

__all__ = [
    "Alerts",
    "AppendFile",
    "Folder",
    "Pass",
    "Rows",
    "RunOptions",
    "Sinks",
    "Table",
    "WarnOnce",
    "describe_model",
    "find_ranks",
    "is_installed",
    "keep_secret",
    "local_target",
    "never_compiled",
    "redact",
    "require",
    "script_name",
    "start_thread",
    "url_of",
    "warn",
]
