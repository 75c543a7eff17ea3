"""Wall-clock speed-up of a training step from a second thread. The machine must be idle."""

import time
from unittest.mock import patch

import torch
from timing import make_step_fn, make_virtual_scans, measure_function, print_cells, print_header

from pointmend.learning.methods.rescan.method import Rescan
from pointmend.learning.methods.supervised import Supervised
from pointmend.learning.trainer import step
from pointmend.networks.files import load_model

print_header("Step", "One thread, ms", "Two threads, ms", "Times as fast")
for method_class in (Rescan, Supervised):
    with patch.object(step, "choose_worker_count", lambda *_: (0, False)):
        run_step, times = make_step_fn(method_class, load_model(), make_virtual_scans(16)), []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        times.append(measure_function(run_step, 8, time.perf_counter).ms)
    print_cells(method_class.name, *times, times[0] / times[1])
