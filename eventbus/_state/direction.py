"""Whether a metric's lowest or its highest value is best."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from eventbus._state.names import SPLITS, bare_name
from eventbus.events import RunStart

Mode = Literal["min", "max"]

_REWARDS = {"reward", "rewards", "rew", "return", "returns"}
_HIGHER = {
    *_REWARDS,
    *("acc", "accuracy", "accuracies", "precision", "recall", "sensitivity", "specificity", "f1", "fbeta", "fscore"),
    *("auc", "auroc", "auprc", "aucpr", "ap", "map", "mcc", "matthews", "kappa", "jaccard", "r2", "ndcg", "mrr"),
    *("success", "win", "winrate", "match", "em", "top1", "top5", "hits", "elbo", "likelihood"),
    *("bleu", "sacrebleu", "chrf", "meteor", "cider", "bertscore", "rouge", "rougel", "rougelsum"),
    *("iou", "miou", "dice", "psnr", "ssim", "snr", "sdr", "pesq", "stoi"),
    *("pearson", "pearsonr", "spearman", "spearmanr", "correlation"),
}
_LOSSES = {"loss", "losses"}
_ERRORS = {"error", "errors", "err"}
_LOWER = {
    *_ERRORS,
    *("mse", "rmse", "mae", "mape", "smape", "msle", "rmsle", "nll", "logloss", "crossentropy", "xent", "ce", "bce"),
    *("perplexity", "ppl", "bpb", "bpc", "bpd", "wer", "cer", "eer", "fid", "kid", "lpips", "brier", "ece", "regret"),
}
# These make another quantity of a metric, which may have no better side at all.
_DERIVED = {
    *("std", "stddev", "sd", "stderr", "var", "scale", "weight", "count", "threshold", "minus"),
    *("diff", "delta", "gap", "drop", "gain", "change", "reduction", "improvement", "increase", "decrease"),
}
# A game's score is good, but an anomaly's need not be.
_LEAVE_A_SCORE_GOOD = {"score", *SPLITS, "mean", "avg", "average", "episode", "ep", "epoch", "total", "rollout"}
_SEPARATE_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Za-z][a-z]*\d*")


def mode_of_monitor(start: RunStart, said: Mapping[str, Mode]) -> Mode | None:
    """`said` has what the run's metric objects have said so far."""
    if start.mode_from is None or start.monitor is None:
        return start.mode
    return said.get(bare_name(start.monitor)) or (start.mode if start.mode_from == "name" else None)


def mode_of_metric(name: str, said: Mapping[str, Mode]) -> Mode | None:
    return said.get(bare_name(name)) or mode_by_name(name)


def beyond_names(modes: Mapping[str, Mode]) -> dict[str, Mode]:
    """Those that are worth recording, by their bare names."""
    return {bare_name(name): mode for name, mode in modes.items() if mode != mode_by_name(name)}


@lru_cache(maxsize=2**15)
def mode_by_name(name: str) -> Mode | None:
    """None if the name has no telling word, as `temperature`, or one of each kind, as `wer_score`."""
    words = _words_in(name)
    known = {*words, *(word.rstrip("0123456789") for word in words)}
    if not words or known & _DERIVED or bare_name(name).startswith("1-"):
        return None
    is_lower = bool(known & _LOWER)
    is_higher = bool(known & _HIGHER) or ("score" in known and (is_lower or known <= _LEAVE_A_SCORE_GOOD))
    if known & _LOSSES or words[-1] in _ERRORS:  # as in `dice_loss` and `top1_error`
        is_higher, is_lower = False, True
    if is_higher == is_lower:
        return None
    if "neg" not in known and "negative" not in known:
        return "max" if is_higher else "min"
    # Anything else that is negative may be about a class, as `negative_recall` is.
    return "min" if known & {"likelihood", "elbo"} else None


@lru_cache(maxsize=2**15)
def is_reward(name: str) -> bool:
    return mode_by_name(name) == "max" and not _REWARDS.isdisjoint(_words_in(name))


def _words_in(name: str) -> list[str]:
    """In any case and with any separators, as in `val/top5_acc`, `valAcc` and `BinaryAUROC`."""
    spelt_out = re.sub(r"(?i)cross[-_ ]?entropy", "_crossentropy_", name)
    spelt_out = re.sub(r"(?i)(?<![a-z])pass(@|_at_)", "_success_", spelt_out)
    spelt_out = re.sub(r"m?IoU|(?<![a-z])mAP", lambda match: f"_{match[0].lower()}_", spelt_out)
    return [word.lower() for word in _SEPARATE_WORD.findall(spelt_out)]
