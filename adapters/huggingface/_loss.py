"""Makes a rank's loss a true mean again.

With several processes, Trainer has each rank divide the sum of its tokens' losses by the mean number of tokens of all
ranks. That is right only once the ranks are averaged. Dividing by this rank's share undoes it, with no collective.
"""

from collections.abc import Callable
from typing import Any

from transformers import Trainer


class TokenShare:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._factor: Any = 1.0
        is_own_loss = type(trainer).compute_loss is not Trainer.compute_loss and trainer.compute_loss_func is None
        self._is_scaled: bool | None = None if is_own_loss else True

    @property
    def factor(self) -> Any:
        """What to multiply a micro-batch's loss by."""
        return self._factor if self._is_scaled else 1.0

    def fetch(self, get_batch_samples: Callable[[], Any], before_gather: Callable[[], None]) -> Any:
        """Fetch the batches, and note this rank's share of the tokens.

        The trainer gathers every rank's count during the fetch, but keeps only their sum.
        """
        accelerator, self._factor = self._trainer.accelerator, 1.0
        gather, replaced = accelerator.gather, vars(accelerator).get("gather")

        def noting(count: Any) -> Any:
            before_gather()
            counts = gather(count)
            if getattr(counts, "shape", None) == (accelerator.num_processes,):
                self._factor = counts.float().mean() / counts[accelerator.process_index]
            return counts

        accelerator.gather = noting
        try:
            return get_batch_samples()
        finally:
            del accelerator.gather
            vars(accelerator).update({} if replaced is None else {"gather": replaced})

    def train(self, training_step: Callable[[], Any], model: Any) -> Any:
        """Run a training step.

        A subclass's `compute_loss` may ignore the token count, so the first step checks whether the model is given it.
        """
        if self._is_scaled is not None or isinstance(self._factor, float):
            return training_step()

        def note(module: Any, args: Any, kwargs: dict[str, Any]) -> None:
            self._is_scaled = self._is_scaled or kwargs.get("num_items_in_batch") is not None

        self._is_scaled = False
        with model.register_forward_pre_hook(note, with_kwargs=True):
            return training_step()
