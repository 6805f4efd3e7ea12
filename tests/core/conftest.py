"""The quick tests. They need no extras, and .ci/wheel runs them with none installed."""

import sys
from pathlib import Path

import pytest

FRAMEWORKS = {
    *("torch", "jax", "keras", "transformers", "accelerate", "lightning", "pytorch_lightning", "ignite", "sklearn"),
    *("numpy", "scipy", "pandas", "PIL", "matplotlib", "bokeh", "IPython"),
    *("tensorboard", "tensorboardX", "discord", "apprise", "mlflow", "wandb"),
}


@pytest.fixture(scope="session", autouse=True)
def no_framework_is_imported(request):
    """Checked only when this folder runs alone, since collecting any other imports frameworks."""
    yield
    named = [Path(request.config.invocation_params.dir, each).resolve() for each in request.config.args]
    if all(path.is_relative_to(Path(__file__).resolve().parent) for path in named):
        assert sorted(FRAMEWORKS & sys.modules.keys()) == []
