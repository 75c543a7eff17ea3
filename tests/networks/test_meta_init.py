import subprocess
import sys

SCRIPT = """
import sys
from pointmend.networks.registry import NETWORKS
from pointmend.networks.meta_init import init_empty_weights

for name, cls in NETWORKS.items():
    with init_empty_weights():
        network = cls(cls.config_type())
    assert all(parameter.is_meta for parameter in network.parameters()) and "sympy" not in sys.modules, name
cls = NETWORKS["mender"]
with init_empty_weights():
    empty = cls(cls.config_type())
empty.load_state_dict(cls(cls.config_type()).state_dict(), assign=True)
"""


def test_meta_initialisation_allocates_nothing_and_skips_compiler_import():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
