from backends.gpu.targets import CUDA, fixtures

target, client = fixtures(CUDA)
