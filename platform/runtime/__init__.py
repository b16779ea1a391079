"""Ray: a session, tasks on it, and training workers on it."""

from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.runtime.tasks import bounded_map, require_shared
from cmbforge.platform.runtime.train_workers import run_on_train_workers

__all__ = ["bounded_map", "ray_session", "require_shared", "run_on_train_workers"]
