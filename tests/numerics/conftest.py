from backends.gpu.targets import CUDA, VULKAN, fixtures

target, client = fixtures(["cpu", *CUDA, *VULKAN])
