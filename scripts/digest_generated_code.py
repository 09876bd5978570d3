"""Print a digest of the code that is generated for each program. A change is neutral if the output stays the same.

python scripts/digest_generated_code.py FOLDER... > before    # and again after the change, and then diff
"""

import argparse
import hashlib
from pathlib import Path

import fusewright as fw

LAST_STAGE = {"cpu": "llvm", "cuda-sim": "llvm", "vulkan": "spirv"}


def digest(program: Path, target: str, stage: str) -> str:
    try:
        text = fw.compile(program, target=target, threads=2, cache=False).emit(stage)
    except fw.Error as error:
        return f"refused: {str(error).splitlines()[0]}"
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, help="of .hlo files")
    parser.add_argument("--target", default="cpu", choices=LAST_STAGE)
    parser.add_argument("--stage", help="what to digest, as for --emit; the default is the target's own code")
    parser.add_argument("--every", type=int, default=1, help="take one program in so many")
    options = parser.parse_args()
    programs = [program for folder in options.folders for program in sorted(folder.glob("*.hlo"))]
    for program in programs[:: options.every]:
        found = digest(program, options.target, options.stage or LAST_STAGE[options.target])
        print(f"{program.parent.name}/{program.name}", found, flush=True)


if __name__ == "__main__":
    main()
