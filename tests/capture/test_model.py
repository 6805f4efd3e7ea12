"""The size of a model."""

import torch

import eventbus
from eventbus.extending import describe_model


def test_a_model_may_be_a_list_a_pytree_or_packed_and_anything_else_only_warns(warned):
    import jax.numpy as jnp

    shared, packed = torch.nn.Linear(2, 1), torch.nn.Module()
    packed.weight = type("Params4bit", (torch.nn.Parameter,), {"quant_state": 1})(
        torch.zeros(8, dtype=torch.uint8), False
    )
    tree = {"dense": {"kernel": jnp.ones((3, 4), jnp.bfloat16), "bias": jnp.ones(4)}}
    sizes = [describe_model(model) for model in ([shared, shared, torch.nn.Linear(3, 1)], tree, packed)]
    eventbus.track(sinks=[], model="bert").finish()

    assert [(each.parameters, each.memory_bytes) for each in sizes] == [(7, 28), (16, 40), (16, 8)]
    assert ["the model's size is left out" in text for text in warned()] == [True]
