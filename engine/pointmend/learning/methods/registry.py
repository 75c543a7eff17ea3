"""Every adaptation method by name. The first is the default."""

from pointmend.learning.methods.base import Adaptation
from pointmend.learning.methods.dapointr.method import Dapointr
from pointmend.learning.methods.rescan.method import Rescan
from pointmend.learning.methods.sfda import Sfda

METHODS: dict[str, type[Adaptation]] = {method.name: method for method in (Rescan, Sfda, Dapointr)}
