"""The core's own components, offered through the hook that every plugin uses."""

from collections.abc import Iterator

from stochflow.registry import Component, Kind, hookimpl

_CHECKS = "stochflow.testing"

KINDS = [
    Kind("dynamics", "stochflow.dynamics:Dynamics", f"{_CHECKS}.steppers:check_dynamics"),
    Kind("functional", "stochflow.functionals:Functional", f"{_CHECKS}.energies:check_functional"),
    Kind("kernel", "stochflow.kernels:Kernel", f"{_CHECKS}.energies:check_kernel"),
    Kind("schedule", "stochflow.schedules:Schedule", f"{_CHECKS}.values:check_schedule"),
    Kind("integrator", "stochflow.integrators:Integrator", f"{_CHECKS}.steppers:check_integrator"),
    Kind("metric", "stochflow.metrics:Metric", f"{_CHECKS}.values:check_metric"),
    Kind("law", "stochflow.laws:Law", f"{_CHECKS}.values:check_law"),
    Kind("space", "stochflow.laws:Space", f"{_CHECKS}.values:check_space"),
    Kind("stop", "stochflow.experiment.stopping:StoppingRule"),
    Kind("inverter", "stochflow.transforms.base:Inverter", f"{_CHECKS}.inverters:check"),
    Kind("command", "collections.abc:Callable"),
    Kind("example", "pathlib:Path"),
]

# (kind, module): rows of (name, attribute, summary)
COMPONENTS = {
    ("dynamics", "dynamics"): [
        ("mean-field-langevin", "MeanFieldLangevin", "The noisy gradient flow of a functional"),
        ("underdamped", "Underdamped", "Kinetic Langevin dynamics"),
        ("sde", "SDE", "Any drift and diffusion of (t, x)"),
        ("mckean-vlasov", "McKeanVlasov", "Any drift and diffusion of (t, x, mu)"),
        ("populations", "Populations", "Several kinds of particle, as in a game"),
        ("feynman-kac", "FeynmanKac", "Another dynamics, with weights that grow at a rate"),
        ("birth-death", "BirthDeath", "Langevin dynamics with birth and death"),
        ("tempering", "Tempering", "From a prior to a posterior, with the evidence"),
    ],
    ("functional", "functionals"): [
        ("potential", "Potential", "The mean of a function"),
        ("quadratic", "Quadratic", "A harmonic well"),
        ("moments", "Moments", "A function of moments"),
        ("interaction", "Interaction", "The pair energy of a kernel"),
        ("mmd", "MMD", "Half the squared MMD to a target"),
        ("ksd", "KSD", "Half the squared kernel Stein discrepancy"),
        ("two-layer-network", "TwoLayerNetwork", "The risk of a network on data"),
        ("neurons", "Neurons", "The same, for copies of any torch module"),
        ("sum", "Sum", "A sum of functionals"),
        ("scaled", "Scaled", "A multiple of a functional"),
    ],
    ("kernel", "kernels"): [
        ("gaussian", "Gaussian", "exp(-r^2 / 2)"),
        ("laplace", "Laplace", "exp(-r)"),
        ("matern", "Matern", "Matern, with nu = 0.5, 1.5 or 2.5"),
        ("inverse-multiquadric", "InverseMultiquadric", "(1 + r^2)^-exponent"),
        ("energy", "Energy", "-r, for the energy distance"),
        ("coulomb", "Coulomb", "-log r in one and two dimensions, 1/r in three"),
        ("cosine", "Cosine", "A cosine series in each coordinate"),
        ("linear", "Linear", "x . y"),
        ("polynomial", "Polynomial", "(offset + x . y)^degree"),
        ("random-fourier", "RandomFourier", "Random features of the Gaussian kernel"),
        ("sum", "Sum", "A sum of kernels"),
        ("product", "Product", "A product of kernels"),
        ("scaled", "Scaled", "A multiple of a kernel"),
    ],
    ("schedule", "schedules"): [
        ("constant", "Constant", "One value"),
        ("logarithmic", "Logarithmic", "scale / sqrt(log(2 + t/unit))"),
        ("power", "Power", "scale / (1 + t/unit)^exponent"),
        ("exponential", "Exponential", "scale exp(-t/unit)"),
        ("cosine", "Cosine", "Half a cosine wave"),
        ("piecewise", "Piecewise", "One schedule after another"),
    ],
    ("integrator", "integrators"): [
        ("euler-maruyama", "EulerMaruyama", "The default"),
        ("tamed", "Tamed", "Euler's method for drifts that grow fast"),
        ("milstein", "Milstein", "Strong order 1 for commutative noise"),
        ("heun", "Heun", "The trapezoidal predictor-corrector"),
        ("sra1", "SRA1", "Strong order 1.5 for additive noise"),
        ("leimkuhler-matthews", "LeimkuhlerMatthews", "Stationary averages of order 2"),
        ("baoab", "BAOAB", "Splitting for underdamped dynamics"),
        ("exponential", "Exponential", "For a stiff diagonal linear part"),
        ("mala", "MALA", "Metropolis-adjusted, with no bias from dt"),
        ("hmc", "HMC", "Hamiltonian Monte Carlo, tuned across the chains"),
        ("resampling", "Resampling", "Another method, with weights and resampling"),
        ("smc", "SMC", "Sequential Monte Carlo, for tempering"),
    ],
    ("metric", "metrics"): [
        ("objective", "Objective", "The functional's value"),
        ("free-energy", "FreeEnergy", "The functional plus the entropy term"),
        ("entropy", "Entropy", "Differential entropy"),
        ("gibbs-residual", "GibbsResidual", "The distance from being a Gibbs fixed point"),
        ("mean", "Mean", "The mean of each coordinate"),
        ("variance", "Variance", "The variance of each coordinate"),
        ("expectation", "Expectation", "The mean of a function"),
        ("particles", "Particles", "Snapshots of the particles"),
        ("of", "Of", "Another metric, of one population or of the velocity"),
        ("acceptance", "Acceptance", "The acceptance rate of MALA, HMC or SMC"),
        ("ess", "ESS", "The effective share of weighted particles"),
        ("log-normaliser", "LogNormaliser", "The log of the normalising constant so far"),
        ("kl", "KL", "KL divergence from a target"),
        ("wasserstein", "Wasserstein", "Exact W_p to a target"),
        ("sliced-wasserstein", "SlicedWasserstein", "Sliced W_p to a target"),
        ("sinkhorn", "Sinkhorn", "Sinkhorn divergence from a target"),
        ("mmd", "MMD", "Maximum mean discrepancy from a target"),
        ("ksd", "KSD", "Kernel Stein discrepancy from a target"),
        ("exact", "Exact", "KL, W1 or W2 of the exact Ornstein-Uhlenbeck law"),
    ],
    ("law", "laws"): [
        ("normal", "Normal", "Independent normal coordinates"),
        ("uniform", "Uniform", "Independent uniform coordinates"),
        ("points", "Points", "Weighted atoms"),
        ("sample", "Sample", "A fixed sample of another law"),
    ],
    ("space", "laws"): [
        ("euclidean", "Euclidean", "All of R^d"),
        ("torus", "Torus", "Periodic coordinates"),
        ("box", "Box", "Reflecting or absorbing walls"),
        ("sphere", "Sphere", "The unit sphere"),
    ],
    ("stop", "experiment.stopping"): [
        ("below", "Below", "A metric is below a threshold"),
        ("plateau", "Plateau", "A metric has stopped changing"),
    ],
    ("command", "cli.running"): [
        ("run", "run", "Run an experiment from a TOML file or an example")
    ],
    ("command", "cli.listings"): [
        ("examples", "examples", "List the examples, or print one to copy"),
        ("plugins", "plugins", "List the installed plugins and their components"),
    ],
    ("example", "cli.examples"): [
        ("ornstein-uhlenbeck", "ORNSTEIN_UHLENBECK", "KL, W1 and W2 beside their exact curves"),
        ("mmd-annealing", "MMD_ANNEALING", "MMD flows for three kernels and three schedules"),
        ("mmd-point-start", "MMD_POINT_START", "The same from one point, with more noise"),
        ("torus-annealing", "TORUS_ANNEALING", "Noise against plain gradient descent on a torus"),
    ],
}


@hookimpl
def stochflow_components() -> Iterator[Component | Kind]:
    yield from KINDS
    for (kind, module), rows in COMPONENTS.items():
        for name, attribute, summary in rows:
            yield Component(kind, name, f"stochflow.{module}:{attribute}", summary)
