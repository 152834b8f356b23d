import psutil
import pytest

import stochflow as sf
from tests.support import experiment


def test_a_sample_that_cannot_fit_is_refused():
    with pytest.raises(sf.InputError, match="GB of memory"):
        sf.laws.Normal().sample(10**12)


@pytest.mark.skipif(not psutil.LINUX, reason="sets a limit of Linux")
def test_a_limit_on_the_address_space_counts():
    process, large = psutil.Process(), experiment(particles=10**7)
    limits = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 4 * 10**8, limits[1]))
    try:
        with pytest.raises(sf.InputError, match=r"0\.4 GB are free"):
            large.run()
    finally:
        process.rlimit(psutil.RLIMIT_AS, limits)
