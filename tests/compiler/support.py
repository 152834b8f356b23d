import torch

from stochflow import compiler


def program(f, *tensors, replicas=None):
    """`f`, recorded for these tensors, of which the first holds the particles."""
    sizes = compiler.Sizes(tensors[0].shape[1 if replicas else 0], replicas)
    recording = compiler.record(lambda given, *_: [f(*given)], tensors, compiler.Proof(), sizes)
    return compiler.Program(recording, compiler.Frame(tensors, sizes), steps=False)


def gradient(f):
    def slope(x):
        with torch.enable_grad():
            z = x.detach().requires_grad_()
            return torch.autograd.grad(f(z).sum(), z, materialize_grads=True)[0]

    return slope
