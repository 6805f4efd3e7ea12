"""Whether a metric's lowest or its highest value is best, as far as the words in its name decide that."""

import re
from functools import lru_cache
from typing import Literal

Mode = Literal["min", "max"]

_REWARDS = {"reward", "rewards", "rew", "return", "returns"}
_HIGHER = {
    *_REWARDS,
    *("acc", "accuracy", "accuracies", "precision", "recall", "sensitivity", "specificity", "f1", "fbeta", "fscore"),
    *("auc", "auroc", "auprc", "aucpr", "ap", "map", "mcc", "matthews", "kappa", "jaccard", "r2", "ndcg", "mrr"),
    *("score", "success", "win", "winrate", "match", "em", "top1", "top5", "hits", "elbo", "likelihood"),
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
_DERIVED = {"std", "stddev", "sd", "stderr", "var", "diff", "delta", "gap", "scale", "weight", "count", "threshold"}
_SEPARATE_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Za-z][a-z]*\d*")


@lru_cache(maxsize=2**15)
def mode_by_name(name: str) -> Mode | None:
    """None if the name has no telling word, as `temperature`, or one of each kind, as `wer_score`."""
    words = _words_in(name)
    known = {*words, *(word.rstrip("0123456789") for word in words)}
    if not words or known & _DERIVED:
        return None
    is_higher = bool(known & _HIGHER)
    is_lower = bool(known & _LOWER)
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
