# Runs every step, even after one has failed.
failed=0
pip install -r qa/requirements.txt || failed=1
pytest --timeout 300 tests || failed=1
FUSED_KERNELS=0 pytest --timeout 300 tests/test_scale.py::test_scale || failed=1
exit $failed
