"""The plugin's offers. This module loads on every command, so it imports nothing heavy."""

from collections.abc import Iterator

from stochflow.registry import Component, Kind, hookimpl

KINDS = [
    Kind("rbm-solver", "stochflow_rbm.solvers.base:Solver", "stochflow_rbm.testing:check"),
    Kind("rbm-law", "stochflow_rbm.laws.base:StationaryLaw"),
    Kind("rbm-transform", "stochflow_rbm.laws.transform:BARTransform"),
    Kind("network-solver", "stochflow_rbm.network.solvers.base:NetworkSolver"),
    Kind("distribution", "stochflow_rbm.network.model.distributions.base:Distribution"),
]

# kind: (name, target within the package, summary)
COMPONENTS = {
    "command": [("rbm", "command:rbm", "The stationary law of an RBM or a queueing network")],
    "dynamics": [("rbm", "model:RBM", "Reflected Brownian motion in the orthant")],
    "integrator": [("reflecting", "integrator:Reflecting", "Bridge minima and oblique pushes")],
    "example": [
        ("harrison", "examples:HARRISON", "Harrison's tandem: two dependent queues"),
        (
            "dai-zhang-20",
            "examples:DAI_ZHANG_20",
            "A tandem of 20 queues, learnt from a cold start",
        ),
        (
            "dai-zhang-30",
            "examples:DAI_ZHANG_30",
            "A tandem of 30 queues, learnt from a cold start",
        ),
        (
            "web-service",
            "network.examples:WEB_SERVICE",
            "A web service with retries: latency, and the servers that a p99 target needs",
        ),
        (
            "reentrant-line",
            "network.examples:REENTRANT_LINE",
            "A re-entrant production line with two products and breakdowns",
        ),
        (
            "microservices",
            "network.examples:MICROSERVICES",
            "A call graph from measured times, with a fan-out, a timeout and a retry",
        ),
        (
            "call-centre",
            "network.examples:CALL_CENTRE",
            "A call centre over a day: the agents that each hour needs",
        ),
        (
            "load-test",
            "network.examples:LOAD_TEST",
            "A load test: latency against throughput as the users grow",
        ),
    ],
    "network-solver": [
        ("auto", "network.solvers.auto:Auto", "Formulas, else simulation, else the RBM"),
        ("simulation", "network.solvers.auto:Simulated", "Simulates even where a formula holds"),
        ("approximation", "network.solvers.auto:Approximated", "Formulas, else the RBM"),
        ("formulas", "network.solvers.formulas:Formulas", "Only what is a theorem"),
        (
            "brownian",
            "network.solvers.approximation:Brownian",
            "The RBM, corrected for finite load",
        ),
        ("decomposition", "network.solvers.approximation:Decomposition", "Whitt's QNA"),
    ],
    "distribution": [
        ("constant", "network.model.distributions:Constant", "Always the same time"),
        ("exponential", "network.model.distributions:Exponential", "Without memory"),
        ("uniform", "network.model.distributions:Uniform", "Between low and high"),
        ("gamma", "network.model.distributions:Gamma", "A light tail, with any SCV"),
        ("lognormal", "network.model.distributions:Lognormal", "A heavy tail, as in most services"),
        ("weibull", "network.model.distributions:Weibull", "A heavy tail if the SCV is above 1"),
        ("pareto", "network.model.distributions:Pareto", "A power-law tail, of type I"),
        ("hyperexponential", "network.model.distributions:Hyperexponential", "Two exponentials"),
        ("mixture", "network.model.distributions:Mixture", "One of several, by chance"),
        ("samples", "network.model.distributions:Samples", "Measured times, resampled"),
    ],
    "rbm-solver": [
        ("auto", "solvers.auto:Auto", "A portfolio of the other methods"),
        ("exact", "solvers.exact:Exact", "The product form, where it holds"),
        ("holomorphic", "solvers.holomorphic:Holomorphic", "A network fitted to the BAR"),
        ("neural", "solvers.neural:Neural", "The network of Dai and Zhang"),
        ("simulation", "solvers.simulation:Simulation", "Long paths, extrapolated in the step"),
        ("tensor", "solvers.tensor:Tensor", "Galerkin's method in tensor-train form"),
    ],
    "rbm-law": [
        ("combined", "laws.combined:CombinedLaw", "Several laws, each answering where it is best"),
        ("fitted", "laws.fitted:FittedLaw", "A transform, and the evidence for it"),
        ("corrected", "laws.corrected:CorrectedLaw", "A fit that the adjoint has corrected"),
        ("checked", "solvers.neural:CheckedLaw", "A law with error bars from another"),
        ("sampled", "solvers.simulation:SampledLaw", "The record of simulated paths"),
    ],
    "rbm-transform": [
        ("independent", "laws.independent:IndependentTransform", "Independent blocks"),
        ("product", "solvers.exact:ProductTransform", "Independent exponentials"),
        ("ridges", "solvers.holomorphic:RidgeTransform", "A holomorphic network"),
        ("neural", "solvers.neural:NeuralTransform", "A mixture of gamma products"),
        ("chain", "solvers.neural:ChainTransform", "A product of matrices from a network"),
        ("tensor", "solvers.tensor:TensorTransform", "A tensor train"),
    ],
}


@hookimpl
def stochflow_components() -> Iterator[Component | Kind]:
    yield from KINDS
    for kind, rows in COMPONENTS.items():
        for name, target, summary in rows:
            yield Component(kind, name, f"stochflow_rbm.{target}", summary)
