"""The example files of `stochflow rbm`."""

from pathlib import Path

HARRISON = Path(__file__).with_name("harrison.toml")
DAI_ZHANG_20 = Path(__file__).with_name("dai-zhang-20.toml")
DAI_ZHANG_30 = Path(__file__).with_name("dai-zhang-30.toml")
