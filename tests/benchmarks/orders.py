"""The measured order of each integrator. Run `python -m tests.benchmarks.orders`."""

import stochflow as sf
from tests.integrators import test_orders as orders

if __name__ == "__main__":
    for name, dynamics, integrator, reference, _ in orders.STRONG:
        order = orders.strong_order(
            dynamics, integrator, reference, 2 if name == "commuting" else 1
        )
        print(f"{integrator}: strong order {order:.2f}, {name} noise")
    for dynamics, integrator, exact, _ in orders.WEAK:
        print(f"{integrator}: weak order {orders.weak_order(dynamics, integrator, exact):.2f}")
    for integrator in (sf.integrators.EulerMaruyama(), sf.integrators.LeimkuhlerMatthews()):
        print(f"{integrator}: stationary order {orders.stationary_order(integrator):.2f}")
