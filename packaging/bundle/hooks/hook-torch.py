"""A replacement for PyInstaller's hook, which collects all of torch, including its tests and sources."""

from PyInstaller.utils.hooks import collect_data_files, collect_dynamic_libs, collect_submodules

binaries = collect_dynamic_libs("torch", search_patterns=["*.dll", "*.dylib", "*.so", "*.so.*"])
# Modules that read their own source as they are imported, and the helper that torch looks for at start-up.
datas = collect_data_files("torch", include_py_files=True, includes=["**/*config*.py", "bin/torch_shm_manager"])
hiddenimports = collect_submodules("torch._dynamo.polyfills")
bindepend_symlink_suppression = ["**/torch/lib/*.so*"]
