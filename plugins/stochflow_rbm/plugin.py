"""The plugin's offers. This module loads on every command, so it imports nothing heavy."""

from collections.abc import Iterator

from stochflow.registry import Component, Kind, hookimpl

KINDS = [
    Kind("rbm-solver", "stochflow_rbm.solvers.base:Solver", "stochflow_rbm.testing:check"),
    Kind("rbm-law", "stochflow_rbm.laws.base:StationaryLaw"),
    Kind("rbm-transform", "stochflow_rbm.laws.transform:BARTransform"),
]

# kind: (name, target within the package, summary)
COMPONENTS = {
    "rbm-solver": [
        ("auto", "solvers.auto:Auto", "The method that suits the model"),
        ("exact", "solvers.exact:Exact", "The product form, where it holds"),
        ("holomorphic", "solvers.holomorphic:Holomorphic", "A network fitted to the BAR"),
        ("neural", "solvers.neural:Neural", "The network of Dai and Zhang"),
        ("tensor", "solvers.tensor:Tensor", "Galerkin's method in tensor-train form"),
    ],
    "rbm-law": [
        ("fitted", "laws.fitted:FittedLaw", "A transform, and the evidence for it"),
        ("checked", "solvers.neural:CheckedLaw", "A law with error bars from another"),
    ],
    "rbm-transform": [
        ("product", "solvers.exact:ProductTransform", "Independent exponentials"),
        ("ridges", "solvers.holomorphic:RidgeTransform", "A holomorphic network"),
        ("neural", "solvers.neural:NeuralTransform", "A trained network"),
        ("tensor", "solvers.tensor:TensorTransform", "A tensor train"),
    ],
}


@hookimpl
def stochflow_components() -> Iterator[Component | Kind]:
    yield from KINDS
    for kind, rows in COMPONENTS.items():
        for name, target, summary in rows:
            yield Component(kind, name, f"stochflow_rbm.{target}", summary)
