import random

import numpy as np
import pytest
import torch
from torch import nn

from eventbus.adapters import pytorch as helpers


def test_evaluating_restores_each_submodules_mode_after_an_error():
    model = nn.Sequential(nn.Sequential(nn.BatchNorm1d(2), nn.Dropout()).eval(), nn.Dropout())
    model[0][1].train()
    before = [module.training for module in model.modules()]
    with pytest.raises(ZeroDivisionError), helpers.evaluating(model):
        1 / any(module.training for module in model.modules())

    assert [module.training for module in model.modules()] == before == [True, False, False, True, True]


def test_parameter_counts():
    layer = nn.Linear(3, 2)
    layer.bias.requires_grad = False
    tied = nn.Sequential(layer, layer)

    assert (helpers.count_parameters(tied), helpers.count_parameters(tied, trainable_only=True)) == (8, 6)


def test_gpu_memory_in_a_unit(monkeypatch):
    with pytest.raises(ValueError, match="GiB"):
        helpers.gpu_memory("gigs")
    emptied = []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(True))
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 3 * 2**20)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    helpers.free_gpu_memory()
    assert (helpers.gpu_memory(), emptied) == ((0, 0, 0), [])

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 0)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: 0)
    helpers.free_gpu_memory()
    assert (helpers.gpu_memory("MiB").allocated, emptied) == (3, [True])


def test_seeding_repeats_all_three_generators():
    def draws(seed):
        helpers.seed_everything(seed)
        return np.array([random.random(), np.random.rand(), torch.rand(1).item()])

    assert ((draws(1) == draws(1)).all(), (draws(1) != draws(2)).all()) == (True, True)


def test_a_compiled_models_state_dict_loads_into_the_plain_one():
    def make(wrap):
        return wrap(nn.ModuleDict({"my_orig_mod": wrap(nn.Linear(2, 2))}))

    state = make(torch.compile).state_dict()

    assert list(helpers.without_compile_prefix(state)) == list(make(lambda module: module).state_dict())
