"""The bundle's entry point."""

import multiprocessing
import sys
import warnings

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Unable to retrieve source")  # for TorchScript, which is not used
    # A bundle has no interpreter, so its worker processes start as this program too.
    multiprocessing.freeze_support()
    from pointmend_app.__main__ import main

    sys.exit(main())
