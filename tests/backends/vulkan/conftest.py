from backends.gpu.targets import VULKAN, fixtures

target, client = fixtures(VULKAN)
