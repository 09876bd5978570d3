"""The binding's layouts, constants and signatures, against Khronos's header.

A distribution's may be older than some extensions, which are then left out. That of `VULKAN_SDK` must know them all.
"""

import ctypes
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from fusewright.backends.vulkan import api, structures

HEADER = Path(os.environ.get("VULKAN_SDK", "/usr"), "include/vulkan/vulkan_core.h")
NEWER = "(?i)cooperative_?matrix|bfloat16|VK_COMPONENT_TYPE|VK_SCOPE"
pytestmark = pytest.mark.skipif(not (HEADER.exists() and shutil.which("cc")), reason="needs libvulkan-dev and cc")


def known(texts):
    return [text for text in texts if "VULKAN_SDK" in os.environ or not re.search(NEWER, text)]


def false_in_c(claims):
    source = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in known(claims))
    command = [
        "cc",
        "-fsyntax-only",
        f"-I{HEADER.parents[1]}",
        "-include",
        "stddef.h",
        "-include",
        HEADER,
        "-x",
        "c",
        "-",
    ]
    errors = subprocess.run(command, input=source, capture_output=True, text=True).stderr
    return re.findall(r"error: (.*)", errors)


def claims_about(structure):
    name = f"Vk{structure.__name__}"
    yield f"sizeof({name}) == {ctypes.sizeof(structure)} && _Alignof({name}) == {ctypes.alignment(structure)}"
    for field, _ in structure._fields_:
        if not field.startswith("_"):
            place = getattr(structure, field)
            yield f"offsetof({name}, {field}) == {place.offset} && sizeof((({name}*)0)->{field}) == {place.size}"
    if structure.kind is not None:
        words = re.sub(r"(?<=[a-z])(?=[A-Z0-9])|(?<=[0-9])(?=[A-Z0-9])", "_", structure.__name__).upper()
        words = words.replace("BFLOAT_1_6", "BFLOAT16")
        yield f"VK_STRUCTURE_TYPE_{words} == {structure.kind}"


def test_structures():
    claims = [claim for structure in structures.Structure.__subclasses__() for claim in claims_about(structure)]
    assert len(claims) > 200 and false_in_c(claims) == []


def test_a_wrong_layout_would_be_seen():
    assert len(false_in_c(["sizeof(VkSubmitInfo) == 64", "sizeof(VkSubmitInfo) == 72"])) == 1


def test_constants():
    constants = {name: value for name, value in vars(api).items() if type(value) is int and not name.startswith("_")}
    constants |= {name: status for status, name in api.FAILURES.items()}
    assert false_in_c([f"VK_{name} == {value}" for name, value in constants.items()]) == []


def test_signatures():
    header = HEADER.read_text()
    letters = dict.fromkeys(re.findall(r"VK_DEFINE_HANDLE\((\w+)\)", header), "p")
    letters |= dict.fromkeys(re.findall(r"VK_DEFINE_NON_DISPATCHABLE_HANDLE\((\w+)\)", header), "l")
    letters |= dict.fromkeys(("uint64_t", "size_t", "VkDeviceSize", "VkDeviceAddress"), "l")
    letters |= {"void": "v", "VkResult": "s", "PFN_vkVoidFunction": "p"}
    signatures = api.SIGNATURES | api.EXTENSION_SIGNATURES
    for name in known(signatures):
        result, parameters = re.search(rf"typedef (\w+) \(VKAPI_PTR \*PFN_vk{name}\)\((.*)\);", header).groups()
        spelt = ["p" if "*" in x else letters.get(x.split()[0], "i") for x in parameters.split(",")]
        assert f"{letters[result]} {''.join(spelt)}" == signatures[name], name
