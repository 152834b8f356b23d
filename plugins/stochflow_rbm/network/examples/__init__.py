"""The example networks that `stochflow examples` lists."""

from pathlib import Path

WEB_SERVICE = Path(__file__).with_name("web-service.toml")
REENTRANT_LINE = Path(__file__).with_name("reentrant-line.toml")
MICROSERVICES = Path(__file__).with_name("microservices.toml")
CALL_CENTRE = Path(__file__).with_name("call-centre.toml")
LOAD_TEST = Path(__file__).with_name("load-test.toml")
