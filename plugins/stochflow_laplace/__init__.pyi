from .auto import Auto as Auto
from .cme import CME as CME
from .dehoog import DeHoog as DeHoog
from .euler import Euler as Euler
from .inversion import invert as invert
from .stehfest import Stehfest as Stehfest
from .talbot import Talbot as Talbot
